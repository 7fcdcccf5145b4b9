import { createInterface } from "node:readline";
import { describe, expect, test } from "vitest";
import { factsOf, hostOn, RELEASES } from "./recorded.ts";

// The recording has no host, so each answer here comes from the gateway's own database.
describe.each(RELEASES.flatMap(({ gateway }) => gateway || []))("a gateway's home made by release $title", (recorded) => {
  const { answers } = recorded;
  const gateway = hostOn(recorded);
  const get = async (path) => (await gateway.http("GET", path)).body;

  test("each token has its state, its role and its expiry", async () => {
    expect(await gateway.json("tokens", "list")).toMatchObject(answers.credentials);
    const { live, viewer, revoked, rotated } = answers.tokens;
    const replies = await Promise.all([live, viewer, revoked, rotated].map((token) => gateway.http("GET", "/v1/me", { token })));
    expect(replies).toMatchObject([{ status: 200, body: answers.me }, { status: 200 }, { status: 401 }, { status: 401 }]);
    expect((await gateway.http("POST", "/v1/cancel", { token: viewer, body: { lane: "any" } })).status).toBe(403);
  });

  test("the audit, the settings, the webhooks' secret and their deliveries are kept @slow", async () => {
    const { entries } = await gateway.json("audit");
    expect(entries.slice(0, answers.audit.entries.length)).toMatchObject(answers.audit.entries);
    const settings = await gateway.json("config", "get");
    for (const [key, value] of Object.entries(answers.settings)) expect(settings).toHaveProperty(key, value);
    expect(await gateway.json("webhooks", "secret")).toEqual(answers.webhooks.secret);
    expect(await gateway.json("webhooks", "list")).toMatchObject(answers.webhooks.deliveries);
  });

  test("the host that joined and the one that is invited are listed, and the one that left is not", async () => {
    expect(await gateway.json("hosts", "list")).toMatchObject({
      hosts: answers.hosts.hosts.map(({ name, release }) => ({ name, release })),
      invited: answers.hosts.invited,
    });
  });

  test("the leases, the artifacts and the usage are listed as they were", async () => {
    expect((await get("/v1/leases?ended=true")).leases).toMatchObject(factsOf(answers.leases));
    expect(await get("/v1/artifacts")).toMatchObject(answers.artifacts);
    const { rows, total } = answers.usage;
    expect(await get("/v1/usage/report")).toMatchObject({ rows, total });
  });

  test("a refused key gives its stored outcome, and a granted one stays with its host", async () => {
    const [granted, refused] = answers.keys;
    const replay = async ({ body }) => (await gateway.http("POST", "/v1/leases", { body })).body;
    expect(await replay(refused)).toMatchObject(factsOf(refused.outcome));
    expect(await replay(granted)).toMatchObject({ reason: "host_unreachable" });
  });

  test("every event can be read again, under its number", async () => {
    const stream = await gateway.open("GET", "/v1/events?after=0");
    const events = [];
    for await (const line of createInterface(stream)) {
      if (line.startsWith("data:")) events.push(JSON.parse(line.slice("data:".length)));
      if (events.at(-1)?.seq >= answers.eventsAfter) break;
    }
    stream.destroy();
    expect(events.map(({ seq }) => seq)).toEqual(Array.from({ length: answers.eventsAfter }, (_none, index) => index + 1));
    const ended = events.filter(({ type }) => type === "lease.ended").map(({ lease }) => lease.id);
    expect(ended).toEqual(answers.leases.map(({ id }) => id));
  });
});
