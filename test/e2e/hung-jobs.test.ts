import { expect, test } from "vitest";
import { processesNaming } from "../support/commands.ts";
import { InstantHost } from "../support/host.ts";
import { startReceiver } from "../support/receiver.ts";
import { PIXEL } from "../support/user.ts";

const host = await InstantHost.shared({ "capacity.running": 2, "heavy.slots": 1 });
const alice = await host.user("alice");

async function metric(name, user = alice) {
  const text = (await (await user.open("GET", "/metrics")).toArray()).join("");
  return Number(
    text
      .split("\n")
      .find((line) => line.startsWith(`simhost_${name} `))
      ?.split(" ")[1],
  );
}

test("an ended lease is found by its label, with its command's exit code", async () => {
  for (const [label, code] of [
    ["build 41", 0],
    ["Build 42", 3],
  ])
    await alice.cli("run", ...PIXEL, "--label", label, "--", "sh", "-c", `exit ${code}`);
  const { leases } = await alice.json("leases", "--label", " build 42");
  expect(leases).toMatchObject([{ label: "Build 42", exitCode: 3, ended: { reason: "released" } }]);
  expect((await host.cli("leases")).stdout).toMatch(/released +0 +build 41\n.*released +3 +Build 42/);
  expect(await alice.leases()).toEqual([]);
});

test("a lease shows its running command, then its last one, and renewals do not end its silence", async () => {
  const { lease } = await alice.acquire({ lane: "job" });
  const [hangUp, params] = [new AbortController(), { session: "job", command: "wait", positionals: ["120000"] }];
  const waiting = alice.http("POST", "/rpc", { method: "agent_device.command", params }, { signal: hangUp.signal });
  const shown = async () => (await alice.lease(lease.id)).lastCommand;
  await expect.poll(shown).toMatchObject({ name: "wait", isRunning: true });
  hangUp.abort();
  await expect(waiting).rejects.toThrow();
  await expect.poll(shown).toMatchObject({ isRunning: false });

  await alice.command("job", "wait", ["1"]);
  const { lastActiveAt, lastCommand } = await alice.lease(lease.id);
  expect(lastCommand).toMatchObject({ name: "wait", isRunning: false });
  expect((await alice.http("POST", `/v1/leases/${lease.id}/renew`)).body).toMatchObject({ lastActiveAt, lastCommand });
  expect((await alice.cli("status")).stdout).toMatch(/silent for \d+ s, after wait/);
});

test("a long silence raises a metric and one webhook, but only on a full host @slow", async () => {
  const receiver = await startReceiver();
  const own = await InstantHost.start({
    "capacity.running": 2,
    "leases.longSilenceSeconds": 1,
    "webhooks.urls": [receiver.url],
  });
  const bob = await own.user("bob");
  const silentOnFullHost = () => metric("silent_leases_on_full_host", bob);
  const { lease } = await bob.acquire({ label: "nightly" });
  await expect.poll(() => Date.now() - Date.parse(lease.lastActiveAt)).toBeGreaterThan(7000);
  expect([await silentOnFullHost(), receiver.received]).toEqual([0, []]);

  await bob.acquire();
  await expect.poll(silentOnFullHost).toBe(2);
  await expect.poll(() => receiver.ofType("lease.silent").length).toBe(2);
  const { message } = receiver.ofType("lease.silent").find(({ data }) => data.lease.id === lease.id).data;
  expect(message).toMatch(new RegExp(`bob's .*"nightly" has been silent .*release ${lease.id} --force`));
  await own.kill("daemon");
  await own.cli("webhooks", "test");
  await expect.poll(() => Date.now() - Date.parse(receiver.received.at(-1).timestamp)).toBeGreaterThan(7000);
  expect(receiver.ofType("lease.silent")).toHaveLength(2);
});

test("a hung heavy command shows its label and age, makes others time out, and is ended by the owner", async () => {
  const mark = crypto.randomUUID();
  const hung = host.launch(
    "heavy",
    "--label",
    "nightly",
    "--",
    "sh",
    "-c",
    `echo up; sh -c 'sleep 100; : ${mark}'; true`,
  );
  await expect.poll(() => host.records("daemon", "heavy")[0]?.processes.length).toBe(2);
  const [status, late] = await Promise.all([
    host.cli("status"),
    host.cli("heavy", "--wait", "0.5", "--", "echo", "ran"),
  ]);
  expect(late).toMatchObject({ code: 75, stdout: "", stderr: expect.stringContaining('"nightly"') });
  expect([await metric('heavy_commands{state="running"}'), await metric("heavy_slots")]).toEqual([1, 1]);

  const [, id] = /(heavy-\w+) +sh \(pid \d+\) "nightly" has been running for \d+ s/.exec(status.stdout);
  expect((await host.cli("release", id, "--force", "--reason", "stuck since noon")).code).toBe(0);
  expect(await hung.finished).toMatchObject({ code: 75, stderr: expect.stringContaining("stuck since noon") });
  expect(processesNaming(mark)).toEqual([]);
  const { entries } = await host.json("audit", "--about", id);
  expect(entries.map(({ action }) => action)).toEqual(
    ["heavy start", "release --force", "heavy finish"].map((action) => `${action} (sh, "nightly")`),
  );
});

test("a heavy command that outlasts its --timeout exits 124, and frees its slot @slow", async () => {
  expect((await host.cli("heavy", "--timeout", "1s", "--", "sleep", "100")).code).toBe(124);
  expect(await host.cli("heavy", "--wait", "0", "--", "echo", "ran")).toMatchObject({ code: 0, stdout: "ran\n" });
});

test("the owner can end a heavy command whose runner is frozen, and one that only waits @slow", async () => {
  const frozen = host.launch("heavy", "--", "sleep", "100");
  await expect.poll(() => host.records("daemon", "heavy")[0]?.processes.length).toBe(2);
  const waiter = host.launch("heavy", "--", "echo", "ran");
  await expect.poll(() => waiter.stderr).toContain("Waiting");
  const [running, waiting] = host.records("daemon", "heavy");
  process.kill(running.processes[0].pid, "SIGSTOP");
  for (const { id } of [waiting, running]) await host.cli("release", id, "--force");
  expect(await waiter.finished).toMatchObject({ code: 75, stdout: "" });
  expect((await host.json("status")).heavy).toEqual([]);
  process.kill(running.processes[0].pid, "SIGCONT");
  expect((await frozen.finished).code).toBe(75);
});
