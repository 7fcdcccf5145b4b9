import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { sha256 } from "../../src/system/ids.ts";
import { makeDisk } from "../chaos/disk.ts";
import { processesNaming } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";

// Found by chaos, seed 3.
test("a session keeps its app when the restart of its engine is itself cut off", async () => {
  const host = await TestHost.withStandIns().start();
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ shape: { platform: "android", deviceType: "Pixel 8" }, lane: "work" });
  await alice.command("work", "open", ["com.android.settings"], { testIme: false });
  const tap = () => alice.command("work", "press", ["300", "600"]);
  await host.killEngine(lease.id);

  // With the emulator stopped, the restart cannot get as far as opening the app.
  const [emulator] = processesNaming(`${host.tools.dir}/programs/emulator -avd`);
  process.kill(emulator.pid, "SIGSTOP");
  const interrupted = tap();
  await expect.poll(() => host.enginePid(lease.id)).toBeDefined();
  await host.kill("daemon");
  await host.killEngine(lease.id);
  process.kill(emulator.pid, "SIGCONT");

  expect(await interrupted).toHaveProperty("error");
  expect(await tap()).toMatchObject({ result: { ok: true } });
});

// Found by chaos, seed 3.
test("on a full disk an upload and an engine's restart say what failed, and work once there is room", async ({
  skip,
}) => {
  const host = TestHost.forTest({ home: "disk/home" });
  const disk = makeDisk(join(host.scratch, "disk"), host, { mayMount: true });
  skip(!disk.failsWrites, "a small disk needs the right to mount one");
  host.beforeDispose = () => disk.remove({ keepFiles: false });
  onTestFinished(() => disk.free());
  await host.configure().start();
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "work" });
  await host.killEngine(lease.id);

  const uploadOnFullDisk = async () => {
    await disk.free();
    const [bytes, body] = [randomBytes(2 ** 15), new PassThrough()];
    const announced = { sha256: sha256(bytes), sizeBytes: bytes.length, fileName: "app.apk", artifactType: "file" };
    const { uploadId, upload } = (await alice.http("POST", "/upload/preflight", announced)).body;
    const sending = alice.http("PUT", new URL(upload.url).pathname, body, { headers: upload.headers });
    body.write(bytes.subarray(0, 1000));
    await expect.poll(() => existsSync(join(host.home, "uploads", uploadId, "payload"))).toBe(true);
    await expect.poll(() => disk.fill()).toBe(true);
    body.end(bytes.subarray(1000));
    return (await sending).body.error?.data.details.reason;
  };
  const openOnFullDisk = async () => {
    if (host.enginePid(lease.id)) await host.killEngine(lease.id);
    // A restart first clears the old engine's files, so those must not be what makes the room.
    for (const name of readdirSync(join(host.home, "engines", lease.id)))
      if (name !== "engine.json") rmSync(join(host.home, "engines", lease.id, name), { recursive: true });
    return (await disk.fill()) && (await alice.command("work", "open")).error;
  };

  // The browser and the host share the disk, and may free a few pages just after it is filled. The step then succeeds.
  await expect.poll(uploadOnFullDisk).toBe("disk-low");
  await expect.poll(openOnFullDisk).toMatchObject({
    message: expect.stringContaining("did not start again"),
    data: { details: { reason: "engine_interrupted" } },
  });
  await disk.free();
  expect(await alice.command("work", "open")).toMatchObject({ result: { ok: true } });
});
