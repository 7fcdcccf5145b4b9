import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { excerptOf } from "../../src/cli/owner/excerpt.ts";
import { redactor } from "../../src/cli/owner/redact.ts";
import { newToken } from "../../src/contract/tokens.ts";
import { InstantHost, TestHost } from "../support/host.ts";

const redact = redactor({
  folders: { $SIMHOST_HOME: ["/srv/José M/host"], "~": ["/srv/José M"] },
  names: { "<host>": ["José’s Mac mini", "mini7"], "<user>": ["jose", "simhost", "android", "agent"] },
});

test.each([
  [`sent ${newToken()}.`, "sent <secret>."],
  ["shl.cred_1.lease-2.abc simhost1_eyJ1 whsec_a+b/c=", "<secret> <secret> <secret>"],
  [
    'authorization: Bearer abc.def.ghi {"authToken":"hunter22"}',
    'authorization: Bearer <secret> {"authToken":"<secret>"}',
  ],
  ["POST https://me:pw@hooks.example/T0/B1, failed", "POST <url>, failed"],
  ["/srv/José M/host/logs and /srv/José M/.android", "$SIMHOST_HOME/logs and ~/.android"],
  ["-I/x file:///Users/maria/a.app '/home/li'", "-I/x file://~/a.app '~'"],
  ["name:José’s Mac mini, user JOSE on mini7, jose_1", "name:<host>, user <user> on <host>, <user>_1"],
  ["ENOTFOUND build.acme.internal, mail li@acme.pl", "ENOTFOUND <host>, mail <email>"],
  ["192.0.2.7:7410, 127.0.0.1 and [::1]:80.", "<address>:7410, <loopback> and [<loopback>]:80."],
  ["fe80::1c2a%en0 2001:db8::7 a4:83:e7:01:02:03", "<address> <address> <address>"],
  [`public key [QAAAA${"x+/9".repeat(170)}= li@box]`, "public key [<key>]"],
])("the report hides what is private, case %#", (text, hidden) => {
  expect(redact(text)).toBe(hidden);
});

test("the report keeps what a reader needs", () => {
  const kept = [
    "Android emulator version 37.2.12.0 (build_id 16428233), Chromium 156.0.8078.159, agent-device@0.21.36",
    "14/37.2.12.0",
    "2026-07-20 13:11:14 +0000 base::debug::StackTrace com.apple.CoreSimulator.SimError java.net.SocketException",
    "`simhost doctor` found 5C1F0A52-7B0E-4C59-9E3B-0123456789AB, emulator-5586, /dev/kvm and joseph",
  ];
  expect(kept.map(redact)).toEqual(kept);
});

test("a long output keeps its start and its end, and no half of a token", () => {
  const lines = excerptOf(Array.from({ length: 1000 }, (_, line) => `line ${line}`).join("\r\n"));
  expect([lines.length, lines[0], lines[100], lines.at(-1)]).toEqual([
    401,
    "line 0",
    "… 600 lines left out …",
    "line 999",
  ]);
  expect(excerptOf(`${"a ".repeat(1990)}${"f".repeat(64)}`)[0]).toMatch(/a …$/);
});

async function reportOf(host, ...flags) {
  const { code } = await host.cli("doctor", ...flags, "--report", "report.json");
  const text = readFileSync(join(host.scratch, "report.json"), "utf8");
  return { code, text, report: JSON.parse(text) };
}

test("a report has the whole output of a browser that did not start, and nothing private @slow", async () => {
  const host = TestHost.forTest();
  const browser = join(host.scratch, "browser");
  await host.configure({ "web.browser": browser, "tls.names": ["rack-nine"] }).start();
  const { token } = await host.user("wanda");
  const secrets = [token, "wanda", "rack-nine", hostname(), host.home, "192.0.2.7"];
  const complaint = `[1:1:0101/1.1:FATAL:main.cc:1] No usable sandbox!\n#0 CollectStackTrace()\n${secrets.join(" ")}`;
  const script = `#!/bin/sh\n[ "$1" = --version ] && exec echo 150.0.7000.1\necho '${complaint}' >&2; exit 1`;
  writeFileSync(browser, script, { mode: 0o755 });

  const { code, text, report } = await reportOf(host, "--exercise");

  expect([code, secrets.filter((secret) => text.includes(secret))]).toEqual([1, []]);
  expect(report).toMatchObject({
    ok: false,
    versions: { node: process.versions.node },
    machine: { cores: expect.any(Number) },
  });
  expect(report.exercise.filter(({ platform }) => platform === "web")).toEqual([
    {
      platform: "web",
      step: "acquire",
      result: "failed",
      ms: expect.any(Number),
      detail: expect.stringContaining("No usable sandbox!"),
    },
  ]);
  expect(report.keptLogs[0].output).toContain("#0 CollectStackTrace()");
});

test("a report that cannot be written is refused before anything is tried", async () => {
  const host = InstantHost.forTest().configure();
  mkdirSync(join(host.scratch, "folder"));
  for (const file of ["folder", "--exercise"]) {
    const { code, stdout, stderr } = await host.cli("doctor", "--report", file);
    expect([code, stdout, stderr]).toEqual([2, "", expect.stringContaining("The report cannot be written")]);
  }
});

test("a host that cannot be examined still gets a report, which says why", async () => {
  const { code, report } = await reportOf(InstantHost.forTest().configure(), "--exercise");
  expect([code, report]).toMatchObject([1, { ok: false, error: expect.stringContaining("running"), keptLogs: [] }]);
});

test("the exercise skips a platform that is switched off, and fails if all are @slow", async () => {
  const host = await InstantHost.withStandIns({ "capacity.ios.running": 0, "capacity.android.running": 0 }).start();
  const acquires = async () =>
    (await host.json("doctor", "--exercise")).exercise
      .filter(({ step }) => step === "acquire")
      .map(({ platform, result }) => `${platform} ${result}`);
  expect(await acquires()).toEqual(["web ok"]);

  await host.set({ "capacity.web.running": 0 });
  expect(await acquires()).toEqual(["ios failed", "android failed", "web failed"]);
});

test("the exercise waits for a busy machine, and reports a failed command with the client's output @slow", async () => {
  // An instant engine takes no screenshots, so that command fails.
  const host = await InstantHost.start({ "pressure.maxLoadRatio": 0 });
  const doctor = host.launch("doctor", "--exercise", "--report", "report.json");
  await expect.poll(() => doctor.stderr).toContain("The host is busy");
  await host.set({ "pressure.maxLoadRatio": 1000 });
  await doctor.finished;

  const { exercise } = JSON.parse(readFileSync(join(host.scratch, "report.json"), "utf8"));
  const clientAndLog = [expect.stringMatching(/^Error/), expect.stringContaining('"level":"error"')];
  expect(exercise).toMatchObject([
    { step: "acquire", result: "ok", detail: expect.stringContaining("waiting for a busy machine") },
    ...["open", "snapshot", "press"].map((step) => ({ step, result: "ok" })),
    { step: "screenshot", result: "failed", output: expect.arrayContaining(clientAndLog) },
    { step: "close", result: "ok" },
    { step: "release", result: "ok" },
    { step: "clean up", result: "ok" },
  ]);
});

test.each(["booting", "active"])("Ctrl-C ends the exercise's %s lease, and writes the report @slow", async (state) => {
  const host = await InstantHost.start();
  if (state === "booting") host.stallBoots();
  const leases = async () => (await host.json("status")).leases;
  const doctor = host.launch("doctor", "--exercise", "--report", "report.json");
  if (state === "booting") await expect.poll(leases).toMatchObject([{ state }]);
  else await expect.poll(() => doctor.stdout + doctor.stderr).toMatch(/acquire +ok/);
  doctor.child.kill("SIGINT");

  expect((await doctor.finished).code).toBe(130);
  await expect.poll(leases).toEqual([]);
  const report = JSON.parse(readFileSync(join(host.scratch, "report.json"), "utf8"));
  expect(report).toMatchObject({ ok: false, interruptedBy: "SIGINT" });
});
