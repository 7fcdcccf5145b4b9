import { spawn, spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { privateServerEnvironment } from "../../src/drivers/android/adb.ts";
import { freePort } from "../../src/drivers/android/ports.ts";
import { HOST_ABI } from "../../src/drivers/android/sdk.ts";
import { processesNaming } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { askToWatch, watch } from "../support/live.ts";
import { ownPort } from "../support/ports.ts";

const APP = "com.android.settings";
// Its ports are clear of the range that a default adb server scans, and of ours.
const [adbPort, consolePort] = [await ownPort(), 25_000 + 2 * (process.pid % 2000)];
const serial = `emulator-${consolePort}`;

// The file's one device is an emulator that was booted by hand, and that the host lends.
const host = new TestHost().useStandIns({ "unmanaged.allow": [serial] });
afterAll(() => host.dispose());
const env = { ...host.tools.env, ...privateServerEnvironment(adbPort), ANDROID_AVD_HOME: join(host.scratch, "avds") };
host.beforeDispose = () => processesNaming(env.ANDROID_AVD_HOME).map(({ pid }) => process.kill(pid, "SIGKILL"));
host.env.ANDROID_ADB_SERVER_PORT = String(adbPort);
mkdirSync(env.ANDROID_AVD_HOME);
const image = `system-images;android-34;google_apis;${HOST_ABI}`;
spawnSync(host.tools.path("avdmanager"), ["create", "avd", "-n", "Mine", "-d", "pixel_8", "-k", image], { env });
spawn("adb", ["nodaemon", "server"], { env, stdio: "ignore" });
while ((await freePort(adbPort)) !== undefined) await new Promise((resolve) => setTimeout(resolve, 50));
spawn(host.tools.path("emulator"), ["-avd", "Mine", "-port", String(consolePort)], { env, stdio: "ignore" });
await host.start();
const [alice, bob] = [await host.user("alice"), await host.user("bob")];
const viewers = [await host.user("alice", { role: "viewer" }), await host.user("owner", { role: "viewer" })];
const stock = alice.stock("work");

async function borrow() {
  const asking = () => alice.acquire({ lane: "work", shape: { platform: "android", udid: serial } });
  await expect.poll(asking).toMatchObject({ outcome: "acquired" });
  return (await asking()).lease;
}

function write(path, ...lines) {
  mkdirSync(dirname(join(host.scratch, path)), { recursive: true });
  writeFileSync(join(host.scratch, path), lines.join("\n"));
  return path;
}

function filesIn(folder) {
  return readdirSync(join(host.scratch, folder), { recursive: true }).sort();
}

test("a suite runs every script that it was sent, and saves each screenshot where its step says @slow", async () => {
  await borrow();
  write("suite/a/login.ad", "context platform=android", `open ${APP}`, "screenshot shots/a.png");
  write("suite/b/login.ad", `open ${APP}`, "screenshot shots/b.png", `screenshot \${AD_ARTIFACTS}/ż.png`);
  expect(await stock("test", "suite", "--artifacts-dir", "results")).toContain("2 passed");
  expect(filesIn("shots")).toEqual(["a.png", "b.png"]);
  expect(filesIn("results").filter((path) => path.endsWith("attempt-1/ż.png"))).toHaveLength(1);
  for (const path of filesIn("results").filter((one) => one.endsWith("result.txt")))
    expect(readFileSync(join(host.scratch, "results", path), "utf8")).not.toContain(host.home);

  write("suite/ios.ad", "context platform=ios", `open ${APP}`);
  expect((await stock.attempt("test", "suite", "--json")).json.error.details.reason).toBe("lane_conflict");
  expect(await stock("test", "suite", "--platform", "android")).toContain("1 passed");
});

test("a suite needs no copy of its scripts on the host, and a flow's screenshots get their names", async () => {
  await borrow();
  const head = `appId: ${APP}\n---\n`;
  const skipped = "- runFlow:\n    when: { platform: iOS }\n    commands: [takeScreenshot: never.png]\n";
  const files = {
    "/elsewhere/main.yaml": `${head}- launchApp\n- waitForAnimationToEnd\n${skipped}- runFlow: parts/shot.yaml\n- takeScreenshot: end.png\n`,
    "/elsewhere/parts/shot.yaml": `${head}- takeScreenshot: part.png\n`,
  };
  const flags = { replayBackend: "maestro", replayScriptSources: [{ entry: "/elsewhere/main.yaml", files }] };
  const reply = await alice.rpc("command", {
    session: "work",
    command: "test",
    positionals: ["main.yaml"],
    flags,
    meta: { cwd: "/elsewhere" },
  });
  expect(reply.result?.data ?? reply).toMatchObject({
    tests: [{ file: "/elsewhere/main.yaml", status: "passed" }],
    artifacts: [".agent-device/test-artifacts", "part.png", "end.png"].map((path) => ({
      localPath: `/elsewhere/${path}`,
    })),
  });
});

test("a lent device's live view is for its user, and not for the team @slow", async () => {
  const lease = await borrow();
  expect((await watch(alice, lease)).frames).toHaveLength(1);
  for (const user of [bob, ...viewers]) expect((await askToWatch(user, lease)).status).toBe(403);
});

test("an emulator's recording outlives its engine, and only its maker and the owner see a lent device's files @slow", async () => {
  const lease = await borrow();
  await alice.command("work", "open", [APP], { testIme: false });
  const screenshot = await alice.screenshot("work");
  await stock("record", "start", "crashed.mp4");
  await host.killEngine(lease.id);
  expect((await stock.attempt("snapshot")).text).toMatch(/crashed\.mp4 was stopped .* kept as artifact-/);

  const { id } = (await host.json("artifacts")).artifacts.find(({ fileName }) => fileName === "crashed.mp4");
  expect(readFileSync((await alice.json("artifacts", "download", id)).path).includes("moov")).toBe(true);
  expect((await bob.json("artifacts")).artifacts).toEqual([]);
  for (const artifactId of [id, screenshot]) {
    const statusFor = async (user) => (await user.open("GET", `/artifacts/${artifactId}`)).resume().statusCode;
    expect(await Promise.all([alice, bob, ...viewers].map(statusFor))).toEqual([200, 404, 404, 404]);
  }
});
