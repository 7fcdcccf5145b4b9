import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { processesNaming } from "../support/commands.ts";
import { TestHost } from "../support/host.ts";
import { LOCAL_PAGES, saveName, startSite } from "../support/site.ts";
import { PIXEL_SHAPE } from "../support/user.ts";

const site = await startSite();

const enginesOf = (host) =>
  processesNaming(join(host.home, "engines/"))
    .filter(({ command }) => command.includes("internal/daemon.js"))
    .map(({ pid }) => pid);

test("a page sees its model's viewport, pixel ratio and user agent @slow", async () => {
  const host = await TestHost.start(LOCAL_PAGES);
  const alice = await host.user("alice");
  for (const [deviceType, width, height, ratio, agent] of [
    ["Pixel 8", 412, 915, 2.625, /Android 14; Pixel 8.*Chrome\/\d+.*Mobile/],
    ["iPhone 16", 393, 852, 3, /iPhone OS.*Safari/],
    ["Desktop", 1440, 900, 1, /^(?!.*(Mobile|Headless)).*Chrome/],
  ]) {
    const { lease } = await alice.acquire({ shape: { platform: "web", deviceType }, lane: "screen" });
    await alice.command("screen", "open", [site.url]);
    const [, seenWidth, seenHeight, seenRatio, seenAgent] = /screen\|.*\|/
      .exec(await alice.pageText("screen"))[0]
      .split("|");
    expect(
      Math.max(Math.abs(seenWidth - width), Math.abs(seenHeight - height)),
      `${deviceType} ${seenWidth}x${seenHeight}`,
    ).toBeLessThanOrEqual(3);
    expect(Number(seenRatio)).toBe(ratio);
    expect(seenAgent).toMatch(agent);
    await alice.http("DELETE", `/v1/leases/${lease.id}`);
  }
});

test("by default the browser cannot reach the host's loopback", async () => {
  const host = await TestHost.start();
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "loopback" });
  expect(lease.shape.osVersion).toMatch(/^\d+(\.\d+){3}$/);
  for (const name of ["127.0.0.1", "localhost", "app.localhost", "2130706433", "[::ffff:127.0.0.1]"]) {
    const reply = await alice.command("loopback", "open", [`http://${name}:${site.port}/loopback`]);
    expect(reply.error.message, name).toContain("ERR_SOCKS_CONNECTION_FAILED");
    expect(reply.error.data.hint).toContain("web.allowLoopback");
  }
  expect(site.requests).not.toContain("/loopback");
  await alice.cli("release", lease.id);
  expect(host.remains()).toEqual([]);
});

test("a browser's engine starts at the first command, which says so if the engine cannot start", async () => {
  const host = await TestHost.start();
  const alice = await host.user("alice");
  const { lease } = await alice.acquire({ lane: "work" });
  expect(enginesOf(host)).toEqual([]);

  const snapshot = join(host.scratch, "snapshot.json");
  await host.cli("continuity", "capture", lease.id, "--out", snapshot);
  expect(JSON.parse(readFileSync(snapshot, "utf8"))).toMatchObject({ reportingStatus: "reporting", activeWork: true });

  // No engine starts in a folder that is not ours.
  const engines = join(host.home, "engines");
  rmSync(engines, { recursive: true });
  mkdirSync(join(engines, "stranger"), { recursive: true });
  expect((await alice.command("work", "open")).error).toMatchObject({
    message: expect.stringMatching(/engine did not start: .*not the folder that this host made/),
    data: { hint: expect.stringContaining("Nothing was done"), details: { reason: "engine_interrupted" } },
  });

  rmSync(engines, { recursive: true });
  const replies = await Promise.all(["open", "capabilities"].map((command) => alice.command("work", command)));
  expect([replies.map(({ result }) => result.ok), enginesOf(host).length]).toEqual([[true, true], 1]);
  await alice.http("DELETE", `/v1/leases/${lease.id}`);
  expect(host.remains()).toEqual([]);
});

test("a warm device's engine starts ahead, is handed to its lease with no session open, and goes with a stop @slow", async () => {
  const host = await TestHost.start({ ...LOCAL_PAGES, warm: [{ ...PIXEL_SHAPE, count: 1 }] });
  const alice = await host.user("alice");
  const engines = () => enginesOf(host);
  await expect.poll(engines).toHaveLength(1);
  const [ahead] = engines();

  const { lease } = await alice.acquire({ lane: "work" });
  expect([host.enginePid(lease.id), (await alice.command("work", "open")).result.ok]).toEqual([ahead, true]);
  await saveName(alice, "work", site.url, "kept");

  // The refill's engine is an orphan after the restart, and is replaced. The lease keeps its own.
  await expect.poll(engines).toHaveLength(2);
  const refill = engines().find((pid) => pid !== ahead);
  await host.kill("daemon");
  await expect.poll(() => engines().filter((pid) => pid !== refill)).toHaveLength(2);
  await expect.poll(engines).not.toContain(refill);
  expect([host.enginePid(lease.id), await alice.pageText("work")]).toEqual([
    ahead,
    expect.stringContaining("memory: kept"),
  ]);

  await host.cli("stop");
  expect(engines()).toEqual([ahead]);
});
