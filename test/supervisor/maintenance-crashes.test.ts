import { expect, onTestFinished, test } from "vitest";
import { Epochs } from "../../src/supervisor/maintenance/epochs.ts";
import { planOf } from "../../src/supervisor/maintenance/steps.ts";
import { SUPERVISOR_MIGRATIONS, SupervisorStore } from "../../src/supervisor/state/store.ts";
import { SqliteDatabase } from "../../src/system/db/database.ts";
import { ALICE, PHONE, ScriptedDaemon } from "../simulation/scripted-daemon.ts";

// The supervisor's real epochs, steps and store, over the real daemon and allocator on a simulated machine.

const STEPS = ["drain", "sweep", "restart-simulator-service", "doctor"];
/** A step is cut off once it is recorded as next, and again once it has acted but is not recorded as done. */
const POINTS = planOf(STEPS).flatMap((step) => [`before ${step}`, `after ${step}`]);
const isBetween = (point, first, end) => POINTS.slice(POINTS.indexOf(first), POINTS.indexOf(end)).includes(point);

/** The simulated machine has no tools to diagnose. */
const withoutDiagnoses = ({ call }) => ({
  call: async (method, ...rest) => (method === "diagnose" ? [] : call(method, ...rest)),
});

/** Returns the function that runs one supervisor, until it dies at `diesAt` or the epoch ends. That gives the epoch's record. */
function supervisorsOf(host) {
  const [database, log] = [new SqliteDatabase(":memory:", SUPERVISOR_MIGRATIONS), { info() {}, warn() {}, error() {} }];
  const { daemon, allocator, restart } = host.servicesForSupervisor();
  const services = {
    daemon: withoutDiagnoses(daemon),
    allocator: withoutDiagnoses(allocator),
    restart,
    warnings: () => [],
  };

  return async ({ begins = false, diesAt } = {}) => {
    const lifetime = new AbortController();
    onTestFinished(() => lifetime.abort());
    // A dead supervisor's step never returns.
    const reach = (point) => point === diesAt && new Promise(() => lifetime.abort());
    class MortalEpochs extends Epochs {
      async runStep(step, epoch) {
        await reach(`before ${step}`);
        const result = await super.runStep(step, epoch);
        if (result.againInMs === undefined) await reach(`after ${step}`);
        return result;
      }
    }
    const epochs = new MortalEpochs({
      store: new SupervisorStore(database, log),
      services,
      outbox: { add() {} },
      config: () => ({ maintenance: { steps: STEPS, graceSeconds: 0 } }),
      log,
      signal: lifetime.signal,
    });
    if (begins) await host.waitFor(epochs.run("manual"));
    epochs.start();
    // The supervisor's pauses are in real time, and the host's time passes only while it is run.
    const hasEnded = () => host.run(200).then(() => lifetime.signal.aborted || epochs.latest().todo.length === 0);
    await expect.poll(hasEnded, { interval: 1 }).toBe(true);
    return epochs.latest();
  };
}

test("wherever the supervisor dies in maintenance, the host stays closed, and the next supervisor goes on", async () => {
  const host = await ScriptedDaemon.start({
    capacity: { running: 5, android: { running: 3 } },
    warm: [{ ...PHONE, platform: "android", count: 1 }],
  });
  const acquire = (lane, platform = "web") =>
    host.acquire({ shape: { ...PHONE, platform }, lane, attemptKey: undefined });
  const leaseIds = [];
  for (const platform of ["ios", "android", "web"]) leaseIds.push((await acquire(platform, platform)).lease.id);
  const command = { name: "snapshot", timeoutMs: 1000, signal: new AbortController().signal };
  const closed = { reason: "service_restarting" };
  const supervise = supervisorsOf(host);

  for (const point of POINTS) {
    const { todo } = await supervise({ begins: point === POINTS[0], diesAt: point });
    expect(todo[0], point).toBe(point.split(" ")[1]);
    // Time alone must not open the host.
    await host.run(5000);

    if (isBetween(point, "after fence", "after reopen"))
      expect(await acquire("new"), point).toMatchObject({ ...closed, retryAfterMs: expect.any(Number) });
    const { maintenance, devices } = (await host.waitFor(host.call("status"))).value;
    if (isBetween(point, "before fence", "after end-leases"))
      expect([maintenance, host.daemonRecords("leases").map(({ id }) => id)], point).toEqual([null, leaseIds]);
    if (isBetween(point, "after drain-commands", "after end-leases")) {
      const commanding = host.daemon.service.commands.run(ALICE, leaseIds[0], command, async () => "ran");
      await expect(host.waitFor(commanding), point).rejects.toMatchObject(closed);
      const renewing = host.request("renew", { principal: ALICE, leaseId: leaseIds[0] });
      await expect(renewing, point).rejects.toMatchObject(closed);
    }
    if (isBetween(point, "after drain-allocator", "after resume-allocator")) {
      const remains = [...devices, ...host.machine.ours(), ...host.engines];
      expect([maintenance, remains], point).toEqual([{ epoch: 1, phase: "drained" }, []]);
    }
  }

  const { done, ...finished } = await supervise();
  expect(finished).toMatchObject({ epoch: 1, todo: [], report: { problems: [] } });
  expect(done.map(({ step }) => step)).toEqual(planOf(STEPS));
  const { devices } = await host.request("status", { principal: ALICE });
  expect(devices).toMatchObject([{ state: "warm", shape: { platform: "android" } }]);
  expect((await acquire("web")).reason).toBe("maintenance");
  expect((await acquire("web")).outcome).toBe("acquired");
});
