/**
 * Runs an earlier release as a host with live leases, updates it to this checkout, uses it with the earlier release's
 * clients, and rolls it back. Nothing may be lost. Usage: npm run check-upgrade -- COMMIT|BUILT_CHECKOUT
 */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import type * as Sdk from "../src/client/index.ts";
import { Release, ROOT, releaseFromArguments, type Terminal } from "./earlier-release.ts";

type Lease = { id: string; lane: string; ownerUserId: string; device: { id: string } };
type Status = { leases: Lease[]; devices: object[]; processes: Record<string, { pid: number }> };
type Artifacts = { artifacts: { id: string; pinned: boolean }[] };

/** The mark is only in the page's memory, so a reload or another browser would show another. */
const PAGE = `<!doctype html><h1></h1><script>document.querySelector("h1").textContent = "mark-" + crypto.randomUUID()</script>`;
const SHAPE = { platform: "web", deviceType: "Pixel 8" } as const;
const PIXEL = ["--platform", "web", "--device", "Pixel 8"];
/** None is the default, and the last three let a busy machine run the check. */
const SETTINGS = {
  "capacity.running": 5,
  "leases.idleSeconds": 3600,
  "web.allowLoopback": true,
  "disk.floorBytes": 0,
  "pressure.maxLoadRatio": 1000,
  "pressure.minAvailableMemoryRatio": 0,
};

const earlier = releaseFromArguments("check-upgrade");
const today = new Release(ROOT);
const { Simhost }: typeof Sdk = await import(pathToFileURL(join(earlier.checkout, "dist/client/index.js")).href);
const scratch = realpathSync(mkdtempSync(join(tmpdir(), "simhost-upgrade-")));
const interrupted = new AbortController();
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => interrupted.abort(new Error("Interrupted.")));
// Any of these would point a client at the caller's own host.
for (const name of Object.keys(process.env)) if (/^(SIMHOST|AGENT_DEVICE)_/.test(name)) delete process.env[name];

/** Somebody who has only the earlier release installed, and a home of their own. */
class Person {
  readonly home: string;
  readonly #terminal: Terminal;

  constructor(name: string) {
    const cwd = join(scratch, name);
    mkdirSync(cwd);
    this.home = join(cwd, "home");
    const own = { SIMHOST_HOME: this.home, AGENT_DEVICE_HOME: join(cwd, "agent-device") };
    this.#terminal = { cwd, env: { ...process.env, ...own, npm_config_prefer_offline: "true" } };
  }

  cli(args: string[], stdin?: string): Promise<string> {
    return earlier.run("simhost", args, { ...this.#terminal, stdin });
  }

  async json<T>(...args: string[]): Promise<T> {
    return JSON.parse(await this.cli([...args, "--json"]));
  }

  /** The stock client, with the variables that point it at one device. */
  driver(variables: NodeJS.ProcessEnv): Driver {
    const terminal = { ...this.#terminal, env: { ...this.#terminal.env, ...variables } };
    return (...args) => earlier.run("agent-device", args, terminal);
  }

  async driverOf(lane: string): Promise<Driver> {
    return this.driver(await this.json("env", "--session", lane));
  }

  async acquire(lane: string): Promise<Lease> {
    return (await this.json<{ lease: Lease }>("acquire", ...PIXEL, "--lane", lane, "--wait", "120")).lease;
  }
}
type Driver = (...args: string[]) => Promise<string>;

const [owner, alice, bob] = ["owner", "alice", "bob"].map((name) => new Person(name)) as [Person, Person, Person];
const pages: Driver[] = [];

async function step<T>(claim: string, work: () => Promise<T>): Promise<T> {
  interrupted.signal.throwIfAborted();
  const began = performance.now();
  const result = await work().catch((error: unknown) => {
    console.log(`FAILED  ${claim}`);
    throw error;
  });
  console.log(`ok  ${claim} (${Math.round((performance.now() - began) / 1000)} s)`);
  return result;
}

async function until(what: string, holds: () => boolean | Promise<boolean>): Promise<void> {
  const deadline = performance.now() + 60_000;
  while (!(await holds())) {
    assert(performance.now() < deadline, `A minute has passed, and not yet: ${what}.`);
    await sleep(200, undefined, { signal: interrupted.signal });
  }
}

function markIn(snapshot: string): string {
  return /mark-[\da-f-]{36}/.exec(snapshot)?.[0] ?? assert.fail(`The page has no mark:\n${snapshot}`);
}

async function openPage(driver: Driver, ...shape: string[]): Promise<void> {
  await driver("open", pageUrl, ...shape);
  pages.push(driver);
}

/** All that the users have on the host, as they see it. */
async function belongings() {
  const [{ leases }, { artifacts }, { tokens }, settings, snapshots] = await Promise.all([
    alice.json<Status>("status"),
    alice.json<Artifacts>("artifacts", "list"),
    owner.json<{ tokens: Record<string, string>[] }>("tokens", "list"),
    owner.json<Record<string, Record<string, unknown>>>("config", "get"),
    Promise.all(pages.map((driver) => driver("snapshot"))),
  ]);
  const pinned = artifacts.find((artifact) => artifact.pinned) ?? assert.fail("The pinned artifact is gone.");
  const download = join(mkdtempSync(join(scratch, "download-")), "page.png");
  await alice.cli(["artifacts", "download", pinned.id, "--out", download]);
  return {
    leases: leases.map(({ id, lane, ownerUserId, device }) => [id, lane, ownerUserId, device.id].join(" ")).sort(),
    marks: snapshots.map(markIn),
    artifacts: artifacts.map(({ id }) => id).sort(),
    screenshot: readFileSync(download),
    tokens: tokens.map(({ credentialId, userId, state }) => [credentialId, userId, state].join(" ")).sort(),
    settings: Object.keys(SETTINGS)
      .map((key) => key.split("."))
      .map(([group = "", name = ""]) => settings[group]?.[name]),
  };
}

async function audit(): Promise<string[]> {
  const { entries } = await owner.json<{ entries: Record<string, string>[] }>("audit", "--limit", "1000");
  return entries.map(({ at, userId, action }) => [at, userId, action].join(" "));
}

/** Runs an update or a rollback, which exits 0 only if the continuity gate has proven every leased device. */
async function switchTo(release: Release, command: string[]): Promise<void> {
  const [had, audited, { processes }] = [await belongings(), await audit(), await owner.json<Status>("status")];
  assert.equal(had.leases.length, pages.length);
  assert.deepEqual(had.settings, Object.values(SETTINGS));
  await owner.cli(command);
  assert.equal((await owner.cli(["--version"])).trim(), release.version);
  for (const [name, { pid }] of Object.entries((await owner.json<Status>("status")).processes))
    assert.notEqual(pid, processes[name]?.pid, `The ${name} was not replaced.`);
  assert.deepEqual(await belongings(), had);
  const kept = new Set(await audit());
  assert.deepEqual(
    audited.filter((entry) => !kept.has(entry)),
    [],
  );
}

async function startHost(): Promise<void> {
  for (const [key, value] of Object.entries(SETTINGS)) await owner.cli(["config", "set", key, String(value)]);
  await owner.cli(["start", "--detach", "--listen", "127.0.0.1:0"]);
  for (const [name, user] of Object.entries({ alice, bob }))
    await user.cli(["login"], (await owner.json<{ invitation: string }>("tokens", "create", name)).invitation);
}

async function leaseWithCli(): Promise<void> {
  await alice.acquire("before");
  const driver = await alice.driverOf("before");
  await openPage(driver);
  await driver("screenshot", "page.png");
  const [artifact] = (await alice.json<Artifacts>("artifacts", "list")).artifacts;
  await alice.cli(["artifacts", "pin", artifact?.id ?? assert.fail("The screenshot was not kept.")]);
}

async function useCli(person: Person): Promise<void> {
  const { id } = await person.acquire("short");
  assert((await person.json<Status>("status")).leases.some((lease) => lease.id === id));
  await person.cli(["renew", id]);
  // On a lane that has a lease, `run` uses that one, which saves a boot.
  const job = ["sh", "-c", 'agent-device open "$0" && agent-device snapshot', pageUrl];
  markIn(await person.cli(["run", ...PIXEL, "--lane", "short", "--", ...job]));
  await person.cli(["release", id]);
  assert.match(await person.cli(["run", ...PIXEL, "--wait", "120", "--", "printenv", "SIMHOST_LEASE_ID"]), /^lease-/);
  assert.equal((await person.json<Status>("status")).leases.length, pages.length);
}

async function useSdk(sdk: Sdk.Simhost): Promise<string> {
  assert.equal((await sdk.plan(SHAPE)).outcome, "planned");
  assert.match(JSON.stringify(await sdk.catalog()), /Pixel 8/);
  const device = await sdk.acquire(SHAPE, { waitMs: 120_000 });
  await sdk.renew(device.lease.id);
  await device.release();
  assert.equal((await sdk.status()).leases.length, pages.length);
  return device.lease.id;
}

async function check(): Promise<void> {
  const [from, to] = [earlier.version, today.version];
  const packing = ["pack", "--ignore-scripts", "--silent", "--pack-destination", scratch];
  const tarball = join(scratch, execFileSync("npm", packing, { cwd: ROOT, encoding: "utf8" }).trim());
  await step(`${from} starts, and two users log in`, startHost);

  const [remoteSdk, ownersSdk] = [new Simhost({ home: alice.home }), new Simhost({ home: owner.home })];
  const events: { seq: number; type: string; lease?: { id: string } }[] = [];
  const listening = new AbortController();
  const listener = (async () => {
    for await (const event of remoteSdk.events({ after: 0, signal: listening.signal })) events.push(event);
  })();
  listener.catch((error: unknown) => interrupted.abort(error));
  const hearEnd = (id: string): Promise<void> =>
    until(`the end of ${id} is heard`, () =>
      events.some(({ type, lease }) => type === "lease.ended" && lease?.id === id),
    );

  const held = await step(
    "the CLI, the stock client and the SDK each hold a page, and a screenshot is pinned",
    async () => {
      await leaseWithCli();
      await openPage(await bob.driverOf("stock"), ...PIXEL);
      const device = await ownersSdk.acquire(SHAPE, { waitMs: 120_000 });
      await openPage(owner.driver(device.env));
      return device;
    },
  );
  await step(`the update to ${to} keeps every lease, page, token, artifact, setting and audit entry`, () =>
    switchTo(today, ["update", "--to", tarball]),
  );
  await step(`${from}'s CLI and stock client work against ${to}, as a remote user`, () => useCli(alice));
  await step(`${from}'s CLI passes the owner's commands to ${to}`, () => useCli(owner));
  await step(`${from}'s SDK works against ${to}, as a remote user and as the owner, and hears the events`, async () => {
    for (const sdk of [remoteSdk, ownersSdk]) await hearEnd(await useSdk(sdk));
  });
  await step(`the rollback to ${from} keeps all of that, and a page that was leased from ${to}`, async () => {
    await bob.acquire("after");
    await openPage(await bob.driverOf("after"));
    await switchTo(earlier, ["rollback"]);
  });
  await step(`${from} ends every lease, and no event was missed or repeated`, async () => {
    held.lost.throwIfAborted();
    await held.release();
    await (await bob.driverOf("stock"))("close");
    await Promise.all([alice.cli(["cancel", "--lane", "before"]), bob.cli(["cancel", "--lane", "after"])]);
    await until("every device is gone", async () => (await remoteSdk.status()).devices.length === 0);
    await hearEnd(held.lease.id);
    listening.abort();
    await listener;
    assert.deepEqual(
      events.map(({ seq }) => seq),
      events.map((_event, index) => index + 1),
    );
  });
}

const site = createServer((_request, response) => response.setHeader("content-type", "text/html").end(PAGE));
await once(site.listen(0, "127.0.0.1"), "listening");
const pageUrl = `http://127.0.0.1:${(site.address() as AddressInfo).port}/`;
try {
  await check();
} catch (error) {
  console.error(error, `\nThe host's home and logs are kept in ${owner.home}.`);
  process.exitCode = 1;
}
await owner.cli(["stop", "--release"]);
if (!process.exitCode) rmSync(scratch, { recursive: true, force: true });
// After a failure, the SDK may still be renewing a lease or waiting for events.
process.exit();
