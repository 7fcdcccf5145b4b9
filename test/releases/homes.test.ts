import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { factsOf, hostOn, RELEASES } from "./recorded.ts";

describe.each(RELEASES)("a home made by release $title", (release) => {
  const { answers } = release;
  const host = hostOn(release);

  test("the audit has every entry", async () => {
    const { entries } = await host.json("audit");
    expect(entries.slice(0, answers.audit.entries.length)).toMatchObject(answers.audit.entries);
  });

  test("the live token works, and the revoked and the replaced one do not", async () => {
    expect(await host.json("tokens", "list")).toMatchObject(answers.credentials);
    const { live, revoked, rotated } = answers.tokens;
    const replies = await Promise.all([live, revoked, rotated].map((token) => host.http("GET", "/v1/me", { token })));
    expect(replies).toMatchObject([{ status: 200, body: answers.me }, { status: 401 }, { status: 401 }]);
  });

  test("the settings are kept", async () => {
    const settings = await host.json("config", "get");
    for (const [key, value] of Object.entries(answers.settings)) expect(settings).toHaveProperty(key, value);
  });

  test("each ended lease says how it ended", async () => {
    for (const lease of answers.leases)
      expect((await host.http("GET", `/v1/leases/${lease.id}`)).body).toMatchObject(factsOf(lease));
  });

  test("a replayed key gives its stored outcome, and takes no device", async () => {
    for (const { body, outcome } of answers.keys)
      expect((await host.http("POST", "/v1/leases", { body })).body).toMatchObject(factsOf(outcome));
    expect((await host.http("GET", "/v1/status")).body).toMatchObject({ leases: [], devices: [] });
  });

  test("its leases and refusals are in the usage", async () => {
    const { rows, total } = (await host.http("GET", "/v1/usage/report")).body;
    for (const { ownerUserId } of answers.leases)
      expect(rows.find(({ key }) => key === ownerUserId).deviceSeconds).toBeGreaterThan(0);
    const refusals = answers.keys.filter(({ outcome }) => !outcome.lease).length;
    expect(total).toMatchObject({ leases: answers.leases.length, refusals });
  });

  test("the screenshot is listed, and has the same bytes", async () => {
    expect((await host.http("GET", "/v1/artifacts")).body).toMatchObject(answers.artifacts);
    const { body } = await host.http("GET", `/artifacts/${answers.artifacts.artifacts[0].id}`);
    expect(createHash("sha256").update(body).digest("hex")).toBe(answers.screenshotSha256);
  });

  test("the home takes new records, at the shifted time that keeps its history from being pruned", async () => {
    const { token, credentialId } = await host.json("tokens", "create", "carol");
    expect((await host.http("GET", "/v1/me", { token })).status).toBe(200);
    const { entries } = await host.json("audit", "--about", credentialId);
    const minutesLater = (Date.parse(entries[0].at) - Date.parse(answers.recordedAt)) / 60_000;
    expect(minutesLater).toSatisfy((minutes) => minutes >= 1 && minutes < 30);
  });
});
