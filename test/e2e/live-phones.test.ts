import { expect, test } from "vitest";
import { makeApk } from "../support/apk.ts";
import { processesNaming } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { watch } from "../support/live.ts";
import { leasePhone, phoneProcess } from "../support/phones.ts";
import { ownPort } from "../support/ports.ts";

async function viewOn(platform) {
  const host = await TestHost.withStandIns({ "android.adbPort": await ownPort() }).start();
  const alice = await host.user("alice");
  const lease = await leasePhone(alice, platform);
  const view = await watch(alice, lease);
  const answerTo = async (input) => ((await view.send(input)) === "done" ? "done" : view.latest("refused"));
  const run = (command, positionals = [], meta = {}, flags = {}) =>
    alice.rpc("command", { command, positionals, flags, meta: { leaseId: lease.id, ...meta } });
  return { host, alice, lease, view, answerTo, run };
}

test("an emulator shows its screen, takes each kind of input as a command, and takes an app from a browser @slow", async () => {
  const { host, alice, lease, view, answerTo, run } = await viewOn("android");
  expect(view.news[0]).toMatchObject({ platform: "android", mediaType: "image/png" });
  const button = { x: 300 / 1080, y: 600 / 2400 };
  for (const [input, call] of [
    [{ type: "tap", ...button }, /input tap 300 600/],
    [{ type: "key", key: "Backspace" }, /input keyevent 67/],
    [{ type: "text", text: "@user1" }, new RegExp(btoa("user1"))],
    [{ type: "back" }, /keyevent 4\b/],
    [{ type: "home" }, /keyevent 3\b/],
    [{ type: "rotate" }, /user_rotation 1/],
    [{ type: "text", text: "日本語" }, new RegExp(Buffer.from("日本語").toString("base64"))],
    [{ type: "scroll", dy: 0.5 }, /mode gesture/],
  ]) {
    expect.soft(await answerTo(input), JSON.stringify(input)).toBe("done");
    expect.soft(host.tools.calls(call), JSON.stringify(input)).not.toEqual([]);
  }
  expect(await view.send({ type: "open", url: "example.com" })).toBe("unsupported");
  // The screen never changed.
  expect(view.frames).toHaveLength(1);

  await host.kill("daemon");
  await expect.poll(() => view.send({ type: "tap", ...button })).toBe("done");
  expect(await alice.pageText("phone")).toContain("Taps: 2");
  await expect.poll(() => view.latest("commands").commands.map(({ name }) => name)).toContain("press");

  const headers = {
    "content-type": "application/octet-stream",
    "x-artifact-type": "file",
    "x-artifact-filename": "app.apk",
  };
  const { uploadId } = (await alice.http("POST", "/upload", makeApk(host).bytes, { headers })).body;
  expect.soft(await run("install", ["app.apk"], { uploadedArtifactId: uploadId })).toMatchObject({ result: {} });
  expect.soft(await run("record", ["start"], {}, { recordingScope: "device" })).toMatchObject({ result: {} });
  expect.soft(await run("record", ["stop"])).toMatchObject({ result: { data: { artifacts: expect.any(Array) } } });

  view.socket.close();
  await expect.poll(() => phoneProcess(lease.id)).toBeUndefined();
});

test("a simulator takes taps in points, and says so while it gives no picture @slow", async () => {
  const { host, alice, lease, view, answerTo, run } = await viewOn("ios");
  expect.soft(await answerTo({ type: "tap", x: 0.1, y: 0.1 })).toBe("done");
  await run("open", ["com.apple.Preferences"]);
  for (const phase of ["down", "up"]) view.socket.send(JSON.stringify({ type: "pointer", phase, x: 0.5, y: 0.52 }));
  await expect.poll(() => alice.pageText("phone")).toContain("Taps: 1");
  expect(await view.send({ type: "key", key: "PageUp" })).toBe("unsupported");

  // A runner that has died is launched by the host, whose limits are the safe ones, and not by the engine.
  const runners = () => processesNaming(`id=${lease.device.id}`);
  host.tools.fail("test-without-building", "crash", { always: true });
  process.kill(runners().find(({ command }) => command.includes("programs/xcodebuild")).pid, "SIGKILL");
  await expect.poll(runners).toEqual([]);
  expect(await answerTo({ type: "tap", x: 0.1, y: 0.1 })).toMatchObject({ reason: "engine_interrupted" });
  host.tools.mend();
  expect(await answerTo({ type: "tap", x: 0.1, y: 0.1 })).toBe("done");

  host.tools.fail("io", "no-display", { always: true });
  await expect.poll(() => view.latest("picture").problem?.reason).toBe("screen_unavailable");
  host.tools.mend();
  await expect.poll(() => view.latest("picture").problem).toBeUndefined();
  await alice.http("DELETE", `/v1/leases/${lease.id}`);
  expect((await view.closed).reason).toBe("released");
});
