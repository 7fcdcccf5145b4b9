import { rmSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { install } from "../../src/home/install.ts";
import { Home } from "../../src/home/paths.ts";
import { readPin } from "../../src/home/pin.ts";
import { RELEASE_ROOT } from "../../src/home/release.ts";
import { SUPERVISOR_MIGRATIONS, SupervisorStore } from "../../src/supervisor/state/store.ts";
import { Deploys } from "../../src/supervisor/updates/deploys.ts";
import { SqliteDatabase } from "../../src/system/db/database.ts";
import { scratchDir } from "../support/commands.ts";

// What the next supervisor decides, wherever the last one died. The deploy, its step runner, its store and the pin are real.
// Each step only notes that it ran: e2e/updates.test.ts has what the steps do to real processes.

const BEFORE_SWITCH = ["stage", "keep", "preflight", "trial", "drain", "capture-before"];
const CLOSING = ["engines", "judge", "enforce", "reopen", "tidy"];
const ALL = [...BEFORE_SWITCH, "switch", "hand-over", "switch-back", ...CLOSING];

/** A supervisor takes itself for the new release if the update is to the root that its code is in. */
function hostUpdatingTo(root) {
  const home = new Home(scratchDir());
  onTestFinished(() => rmSync(home.root, { recursive: true }));
  install(home);
  const [database, log] = [new SqliteDatabase(":memory:", SUPERVISOR_MIGRATIONS), { info() {}, warn() {}, error() {} }];
  const [ran, alerts] = [[], []];
  const answering = { call: async () => ({}) };
  const services = {
    daemon: answering,
    frontend: answering,
    pids: async () => ({}),
    switchTo: async () => ran.push("switch-back"),
  };

  /** Runs one supervisor until it dies in the step `diesIn` or the update ends. Returns the update's record. */
  async function supervise({ diesIn, begins = false } = {}) {
    const lifetime = new AbortController();
    let hasDied = false;
    const stepCalled = (name) => async () => {
      ran.push(name);
      if (name !== diesIn) return name === "stage" ? { changes: { to: { version: "9.0.0", root } } } : {};
      hasDied = true;
      return new Promise(() => {});
    };
    const deploys = new Deploys({
      home,
      store: new SupervisorStore(database, log),
      services,
      outbox: { add: (type) => alerts.push(type) },
      steps: Object.fromEntries(ALL.map((name) => [name, stepCalled(name)])),
      config: () => ({ updates: { probationSeconds: 0 } }),
      log,
      signal: lifetime.signal,
    });
    await deploys.decideInterrupted(undefined);
    await deploys.finishTakingOver();
    if (begins) deploys.update("9.0.0");
    deploys.start();
    await expect.poll(() => hasDied || !deploys.active(), { interval: 1 }).toBe(true);
    lifetime.abort();
    return deploys.recent().at(-1);
  }
  return { supervise, ran, alerts, pinnedRoot: () => readPin(home)?.current.root };
}

test.each(BEFORE_SWITCH)("an update that dies in %s is refused, and the host is opened again", async (step) => {
  const { supervise, ran, alerts, pinnedRoot } = hostUpdatingTo("/another/release");
  await supervise({ begins: true, diesIn: step });
  const before = ran.length;

  expect(await supervise()).toMatchObject({ outcome: "refused", failure: { reason: "update_interrupted" }, todo: [] });
  expect([ran.slice(before), alerts, pinnedRoot()]).toEqual([["reopen", "tidy"], ["update.failed"], undefined]);
});

test.each(["switch", "hand-over"].flatMap((step) => CLOSING.map((again) => [step, again])))(
  "an update that dies in %s is undone, even if the undoing dies in %s",
  async (step, again) => {
    const { supervise, ran, alerts, pinnedRoot } = hostUpdatingTo("/another/release");
    await supervise({ begins: true, diesIn: step });
    const before = ran.length;
    await supervise({ diesIn: again });

    expect(await supervise()).toMatchObject({ outcome: "undone", todo: [] });
    expect(ran.slice(before)).toEqual(["switch-back", ...CLOSING.toSpliced(CLOSING.indexOf(again), 0, again)]);
    expect([alerts, pinnedRoot()]).toEqual([["update.failed"], undefined]);
  },
);

test.each(CLOSING)("an update whose new release has taken over is completed, even if it dies in %s", async (step) => {
  const { supervise, ran, alerts, pinnedRoot } = hostUpdatingTo(RELEASE_ROOT);
  await supervise({ begins: true, diesIn: "hand-over" });
  const before = ran.length;
  expect(pinnedRoot()).toBeUndefined();
  await supervise({ diesIn: step });
  expect(pinnedRoot()).toBe(RELEASE_ROOT);

  expect(await supervise()).toMatchObject({ outcome: "switched", todo: [] });
  expect([ran.slice(before), alerts]).toEqual([CLOSING.toSpliced(CLOSING.indexOf(step), 0, step), []]);
});
