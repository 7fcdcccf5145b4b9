import { existsSync, globSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { afterAll, afterEach, expect, test } from "vitest";
import { readLines } from "../../src/system/net/lines.ts";
import { ProcessFamily } from "../../src/system/process/processes.ts";
import { ROOT } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { LOCAL_PAGES, startSite } from "../support/site.ts";

const site = await startSite();
const host = new TestHost().configure({ ...LOCAL_PAGES, "artifacts.quotaBytes": 0 });
symlinkSync(join(ROOT, "test/stand-ins/ffmpeg.sh"), join(host.scratch, "ffmpeg"));
host.env.PATH = `${host.scratch}:${process.env.PATH}`;
afterAll(() => host.dispose());
await host.start();
const alice = await host.user("alice");
const stock = alice.stock("work");
afterEach(() => alice.http("POST", "/v1/cancel", { lane: "work" }));

async function recordAs(name) {
  const { lease } = await alice.acquire({ lane: "work" });
  await alice.command("work", "open", [site.url]);
  await stock("record", "start", name);
  return lease;
}

async function release({ id }) {
  return (await alice.http("DELETE", `/v1/leases/${id}`)).body;
}

async function artifactsOf({ id }, type) {
  const { artifacts } = (await alice.http("GET", "/v1/artifacts")).body;
  return artifacts.filter((artifact) => artifact.leaseId === id && artifact.type === type);
}

/** The names of a lease's kept recordings that hold a video. */
async function videosOf(lease) {
  const isVideo = ({ id }) => readFileSync(join(host.home, "artifacts", id, "content")).includes("webm");
  return (await artifactsOf(lease, "screen-recording")).filter(isVideo).map(({ fileName }) => fileName);
}

test("at the quota a user still gets a stopped recording and a failure's log, and unstopped recordings are kept @slow", async () => {
  const lease = await recordAs("nagranie żółć");
  await stock("record", "stop");
  expect(readFileSync(join(host.scratch, "nagranie żółć.webm")).includes("webm")).toBe(true);

  const { error } = (await stock.attempt("press", 'label="Missing"', "--json")).json;
  expect(readFileSync(error.logPath, "utf8")).toContain("request_failed");

  await stock("record", "start", "closed.webm");
  await alice.command("work", "close");
  await recordAs("running.webm");
  expect((await release(lease)).notice).toMatch(/running\.webm was stopped .* kept as artifact-/);
  expect(await videosOf(lease)).toEqual(["closed.webm", "running.webm"]);
});

test("a recording is kept when its engine crashes, or is replaced by an update, and the user is told @slow", async () => {
  const lease = await recordAs("crashed.webm");
  await host.killEngine(lease.id);
  expect((await stock.attempt("record", "stop")).text).toMatch(/crashed\.webm was stopped .* kept as artifact-/);

  await recordAs("updated.webm");
  const record = join(host.home, "engines", lease.id, "engine.json");
  writeFileSync(record, JSON.stringify({ ...JSON.parse(readFileSync(record, "utf8")), pin: "an older pin" }));
  await host.kill("daemon");
  await recordAs("ended.webm");
  await host.killEngine(lease.id);

  expect((await release(lease)).notice).toMatch(/crashed\.webm was stopped.* updated\.webm was stopped/);
  expect(await videosOf(lease)).toEqual(["crashed.webm", "updated.webm", "ended.webm"]);
});

test("a recording that cannot be kept is in the notice of the released lease and of its event", async () => {
  const lease = await recordAs("lost.webm");
  await new ProcessFamily(lease.id).kill(AbortSignal.timeout(30_000));
  // Whatever the recorder had written by then would be kept.
  for (const file of globSync(`${host.home}/engines/${lease.id}/**/*.webm`)) rmSync(file);
  const { notice } = await release(lease);
  expect(notice).toContain("lost.webm was lost when its lease ended");

  const isItsEnd = (line) => line.includes('"lease.ended"') && line.includes(lease.id);
  const lines = readLines(await alice.open("GET", "/v1/events?after=0"), 1e6);
  expect(await Readable.from(lines).find(isItsEnd)).toContain(notice);
});

test("logs take no room from the quota, and reach the user even when none can be stored @slow", async () => {
  await host.set({ "artifacts.quotaBytes": 2 ** 19 });
  const bob = await host.user("bob");
  const { lease } = await bob.acquire({ lane: "work" });
  await bob.command("work", "open", [site.url]);
  for (const requestId of ["one", "two", "three"])
    await bob.rpc("command", {
      session: "work",
      command: "press",
      positionals: ['label="Missing"'],
      meta: { requestId },
    });
  expect(await bob.screenshot("work")).toMatch(/^artifact-/);
  expect(await artifactsOf(lease, "diagnostics")).toHaveLength(3);

  await host.set({ "disk.floorBytes": 2 ** 50 });
  const { error } = (await bob.stock("work").attempt("press", 'label="Missing"', "--json")).json;
  expect(existsSync(error.logPath)).toBe(true);
});
