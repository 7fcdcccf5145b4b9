import { expect, test } from "vitest";
import { PHONE, ScriptedDaemon } from "../../simulation/scripted-daemon.ts";
import { Asker, fullHost } from "./sharing-host.ts";

const PAIR = { shapes: [PHONE, { ...PHONE, platform: "web" }] };

test("a group's members become active together, repeat safely, and end with their lane", async () => {
  const host = await ScriptedDaemon.start();
  const pair = new Asker(host, "ann", "chat", PAIR);
  const { leases } = await pair.ask({ attemptKey: "once" });
  expect(leases).toMatchObject([1, 2].map((n) => ({ lane: `chat#${n}`, state: "active" })));
  expect(new Set(host.daemonRecords("leases").map(({ acquiredAt }) => acquiredAt)).size).toBe(1);
  const same = { leases: leases.map(({ id }) => ({ id })) };
  expect([await pair.ask({ attemptKey: "once" }), await pair.ask()]).toMatchObject([same, same]);
  expect([await pair.ask({ shapes: [PHONE] }), await pair.ask({ shapes: undefined })]).toMatchObject([
    { reason: "lane_conflict" },
    { reason: "lane_conflict" },
  ]);
  await pair.cancel();
  expect(host.daemonRecords("leases")).toEqual([]);
});

test("a group that waits holds nothing, and single requests behind it cannot take its slots", async () => {
  const { host, holders } = await fullHost(2);
  const [pair, single] = [new Asker(host, "ann", "chat", PAIR), new Asker(host, "ben")];
  await pair.ask();
  await holders[0].release();
  expect([await single.ask(), await pair.ask()]).toMatchObject([{ turn: { ahead: 1 } }, { turn: { ahead: 0 } }]);
  expect(host.records("attempts")).toHaveLength(1);
  await holders[1].release();
  expect([await single.ask(), await pair.ask()]).toMatchObject([{ outcome: "waiting" }, { outcome: "acquired" }]);
});

test("a group that could never fit is rejected, and gets no turn", async () => {
  const host = await ScriptedDaemon.start({ capacity: { running: 2, reserved: [{ users: "ci", count: 1 }] } });
  const refused = await new Asker(host, "ann", "chat", PAIR).ask();
  expect([refused.outcome, refused.reason, refused.turn]).toEqual(["rejected", "group_too_large", undefined]);
  expect(await new Asker(host, "ci", "chat", PAIR).ask()).toMatchObject({ outcome: "acquired" });
});

test("if one member does not start, all are released", async () => {
  const host = await ScriptedDaemon.start();
  const record = host.engines.set.bind(host.engines);
  host.engines.set = (id, device) => {
    if (host.daemonRecord("leases", id)?.lane === "chat#2")
      throw Object.assign(new Error("No"), { reason: "engine_failed" });
    return record(id, device);
  };
  expect(await new Asker(host, "ann", "chat", { shapes: PAIR.shapes.toReversed() }).ask()).toMatchObject({
    reason: "provisioning_failed",
  });
  expect(await host.runUntil(() => host.records("devices").length + host.engines.size === 0, 600_000, 1000)).toBe(true);
});
