import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { succeeded } from "../support/commands.ts";
import { evidenceIn, pageIn, writeLines } from "../support/evidence.ts";
import { TestHost } from "../support/host.ts";
import { leasePhone } from "../support/phones.ts";
import { ownPort } from "../support/ports.ts";
import { writeApp } from "../support/xcode-files.ts";

const host = new TestHost().useStandIns({ "android.adbPort": await ownPort() });
host.disposeAfterFile();
await host.start();
const alice = await host.user("alice");

const PHONES = { android: "Pixel 8", ios: "iPhone 16" };
const run = (platform, dir, ...command) =>
  alice.cli(
    "run",
    "--platform",
    platform,
    "--device",
    PHONES[platform],
    "--lane",
    platform,
    "--artifacts-dir",
    dir,
    "--",
    ...command,
  );

test("an emulator's evidence has the app's log and its crash, and a passing script asks for neither @slow", async () => {
  await leasePhone(alice, "android", "android");
  const head = ["context platform=android", "open com.example.shop"];
  const passing = writeLines(host, "count.ad", [...head, "press 300 600"]);
  await succeeded(run("android", "green", "agent-device", "test", passing));
  expect([evidenceIn(host, "green"), host.tools.calls(/logcat .*epoch|pm list packages -3/)]).toEqual([[], []]);

  const failing = writeLines(host, "help.ad", [...head, "press 750 600", 'wait text "Topics" 500']);
  // A replay leaves its session open, and the engine runs no suite beside that.
  for (const command of ["test", "replay"]) {
    expect((await run("android", command, "agent-device", command, failing)).code).toBe(1);
    const [{ message, steps, log, crashes, snapshot, screenId, missing }, ...others] = evidenceIn(host, command);
    expect([steps.at(-1).outcome, screenId, missing, others], message).toEqual(["failed", expect.any(String), [], []]);
    expect(snapshot.join()).toContain("Count");
    expect(crashes).toEqual([
      {
        summary: "com.example.shop: java.lang.IllegalStateException: no help page",
        report: expect.stringContaining("Help.kt:12"),
      },
    ]);
    expect(log.map(({ text }) => text)).toEqual([
      "Shop: GET https://api.example.com/help failed with 503",
      "OkHttp: Authorization: [hidden]",
      "OkHttp: [JSON]",
      expect.stringContaining("has died"),
    ]);
    expect(pageIn(host, command)).toContain("no help page");
  }
});

test("an iOS suite installs its app afresh for each script, and a failed script comes home with its screen @slow", async () => {
  const taps = ["open com.example.Shop", 'press label="Count"', 'wait text "Taps: 1"'];
  writeLines(host, "ios/a.ad", taps);
  writeLines(host, "ios/b.ad", [...taps, 'wait text "Topics" 500']);
  const flags = ["--app", writeApp(host.scratch, "Shop"), "--workers", "1", "--artifacts-dir", "suite", "--json"];
  const { code, json, text } = await alice.cli("test", "ios", "--platform", "ios", "--device", PHONES.ios, ...flags);
  expect([code, json.scripts.map(({ result }) => result)], text).toEqual([1, ["passed", "failed"]]);
  expect(new Set(json.scripts.map(({ attempts }) => attempts[0].leaseId)).size).toBe(1);
  expect(host.tools.calls(/keychain \S+ reset/)).toHaveLength(1);
  const [{ steps, snapshot, screenId, missing }, ...others] = evidenceIn(host, "suite");
  expect(steps.map(({ outcome }) => outcome)).toEqual(["passed", "passed", "passed", "failed"]);
  expect([snapshot?.join(), screenId, missing, others]).toEqual([
    expect.stringContaining("Taps: 1"),
    expect.any(String),
    [],
    [],
  ]);
  expect(pageIn(host, "suite")).toContain("ios/b.ad on iPhone 16");
});

function crashReport(name, udid, bundleId) {
  const dir = join(host.tools.userHome, "Library/Logs/DiagnosticReports");
  const report = {
    coalitionName: `com.apple.CoreSimulator.SimDevice.${udid}`,
    crashReporterKey: "key-of-the-mac",
    bundleInfo: { CFBundleIdentifier: bundleId },
    exception: { type: "EXC_BREAKPOINT", signal: "SIGTRAP" },
    threads: [
      { triggered: true, frames: [{ imageIndex: 0, symbol: "Cart.total()", sourceFile: "Cart.swift", sourceLine: 7 }] },
    ],
    usedImages: [{ name: "Shop" }],
  };
  mkdirSync(dir, { recursive: true });
  writeFileSync(join(dir, `${name}.ips`), `{"bug_type":"309"}\n${JSON.stringify(report, null, 2)}`);
}

test("a simulator's evidence has its own app's log and crash, and says so if `log show` hangs @slow", async () => {
  const { id, device } = await leasePhone(alice, "ios", "ios");
  expect(await alice.command("ios", "open", ["com.apple.Preferences"])).toHaveProperty("result");
  const capture = async () => {
    const { body } = await alice.http("POST", `/v1/leases/${id}/evidence`, { title: "a test" });
    return (await alice.http("GET", `/artifacts/${body.artifactIds[0]}`)).body;
  };
  const entry = { messageType: "Error", processImagePath: "/data/Containers/Bundle/Application/1/Shop.app/Shop" };
  const at = Date.now();
  host.tools.write(`log-${device.id}.json`, [{ ...entry, at, eventMessage: "No price, password=hunter22" }]);
  crashReport("Shop", device.id, "com.example.shop");
  crashReport("Theirs", "00000000-0000-0000-0000-000000000001", "com.example.theirs");
  crashReport("PosterBoard", device.id, "com.apple.PosterBoard");

  const { log, crashes, screenId, snapshot, missing } = await capture();
  expect([snapshot.join(), missing]).toEqual([expect.stringContaining("Count"), []]);
  expect(log).toEqual([
    { time: new Date(at).toISOString(), level: "error", text: "Shop: No price, password=[hidden]" },
  ]);
  expect([screenId, crashes]).toEqual([
    expect.any(String),
    [{ summary: "com.example.shop: EXC_BREAKPOINT SIGTRAP", report: expect.stringContaining("Cart.swift:7") }],
  ]);
  expect(crashes[0].report).not.toContain("key-of-the-mac");

  const resume = host.tools.hold("log");
  const partial = await capture().finally(resume);
  expect([partial.log, partial.crashes]).toEqual([undefined, crashes]);
  expect(partial.missing).toContainEqual(expect.stringContaining("The app's log could not be captured"));
});
