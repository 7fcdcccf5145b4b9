import { randomBytes } from "node:crypto";
import { readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { expect, test } from "vitest";
import { sha256 } from "../../src/system/ids.ts";
import { makeDisk } from "../chaos/disk.ts";
import { processesNaming } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";

// Found by chaos, seed 3.
test("a session keeps its app when the restart of its engine is itself cut off @slow", async () => {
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
  // Each has a disk to itself. On the home's disk, a database that fails to write gives up its reserve, and the browser
  // deletes files as it runs. Either would make room again.
  const host = TestHost.forTest().configure();
  const [uploads, engines] = ["uploads", "engines"].map((name) =>
    makeDisk(join(host.home, name), host, { mayMount: true }),
  );
  host.beforeDispose = () => [uploads, engines].map((disk) => disk.remove({ keepFiles: false }));
  skip(!uploads.failsWrites, "a small disk needs the right to mount one");
  await host.start();
  const alice = await host.user("alice");

  const [bytes, body] = [randomBytes(2 ** 17), new PassThrough()];
  const announced = { sha256: sha256(bytes), sizeBytes: bytes.length, fileName: "app.apk", artifactType: "file" };
  const { uploadId, upload } = (await alice.http("POST", "/upload/preflight", announced)).body;
  const [path, { headers }] = [new URL(upload.url).pathname, upload];
  const sending = alice.http("PUT", path, body, { headers });
  body.write(bytes.subarray(0, 1000));
  await expect.poll(() => statSync(join(uploads.dir, uploadId, "payload")).size).toBe(1000);
  expect(await uploads.fill()).toBe(true);
  body.end(bytes.subarray(1000));
  expect((await sending).body.error.data.details.reason).toBe("disk-low");
  await uploads.free();
  const put = async (content, more) =>
    (await alice.open("PUT", path, { body: content, headers: { ...headers, ...more } })).resume();
  const kept = Number((await put(bytes)).headers["x-upload-offset"]);
  await put(bytes.subarray(kept), { "content-range": `bytes ${kept}-${bytes.length - 1}/${bytes.length}` });
  expect((await alice.http("POST", "/upload/finalize", { uploadId })).body).toEqual({ ok: true, uploadId });

  const { lease } = await alice.acquire({ lane: "work" });
  await alice.command("work", "open");
  await host.killEngine(lease.id);
  // A restart first clears the old engine's files, so those must not be what makes the room.
  for (const name of readdirSync(join(engines.dir, lease.id)))
    if (name !== "engine.json") rmSync(join(engines.dir, lease.id, name), { recursive: true });
  expect(await engines.fill()).toBe(true);
  expect((await alice.command("work", "open")).error.data.details.reason).toBe("engine_interrupted");
  await engines.free();
  expect(await alice.command("work", "open")).toMatchObject({ result: { ok: true } });
});
