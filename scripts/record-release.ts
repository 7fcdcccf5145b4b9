/**
 * Records a release in test/releases/VERSION, for later releases to be tested against: a home that the release made,
 * what it answered about that home, and the names that its docs show. Usage: npm run record-release -- BUILT_CHECKOUT
 */
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { cpSync, existsSync, globSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer, type IncomingMessage } from "node:http";
import { request } from "node:https";
import type { AddressInfo } from "node:net";
import { homedir, hostname, networkInterfaces, tmpdir } from "node:os";
import { join, relative, resolve } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { documentedNames } from "./documented-names.ts";

type Credential = { userId: string; credentialId: string; token: string };
type Outcome = { outcome: string; lease?: { id: string } };

const SHAPE = { platform: "web", deviceType: "Pixel 8" };
const PAGE = "<!doctype html><h1>A recorded release</h1>";
/** Of both settings files. None is the default, and the last three let a busy machine make the recording. */
const SETTINGS = {
  "leases.idleSeconds": 900,
  "tls.names": ["devices.example"],
  "maintenance.graceSeconds": 120,
  "capacity.running": 1,
  "web.allowLoopback": true,
  "disk.floorBytes": 0,
  "pressure.maxLoadRatio": 1000,
  "pressure.minAvailableMemoryRatio": 0,
};
/** What belongs to running processes or to this machine, and is made again at a start. */
const LEFT_OUT = /^(logs|logins|run|allocator\/run)$|\.db(-wal|-shm|\.reserve)$/;

const checkout = resolve(process.argv[2] ?? ".");
const { version } = JSON.parse(readFileSync(join(checkout, "package.json"), "utf8")) as { version: string };
const target = join(import.meta.dirname, "../test/releases", version);
if (existsSync(target)) throw new Error(`Release ${version} is already recorded, and a recording never changes.`);
const names = documentedNames(checkout);

const scratch = mkdtempSync(join(tmpdir(), "simhost-record-"));
const home = join(scratch, "home");
const caFile = join(home, "tls/ca.pem");

async function run(program: string, args: string[], env: NodeJS.ProcessEnv): Promise<string> {
  const options = { cwd: scratch, env: { PATH: process.env.PATH, ...env }, timeout: 120_000 };
  return (await promisify(execFile)(process.execPath, [join(checkout, program), ...args], options)).stdout;
}

async function simhost<T>(...args: string[]): Promise<T> {
  return JSON.parse(await run("bin/simhost.js", [...args, "--json"], { SIMHOST_HOME: home })) as T;
}

/** Uses the host as a team would, and returns what the release then says about it. */
async function useHost(pageUrl: string): Promise<object> {
  for (const [key, value] of Object.entries(SETTINGS)) await simhost("config", "set", key, JSON.stringify(value));
  const { url } = await simhost<{ url: string }>("start", "--detach", "--listen", "127.0.0.1:0");

  async function call<T>({ token }: Credential, method: string, path: string, body?: object): Promise<T> {
    const headers = { authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) };
    const outgoing = request(url + path, { method, headers, ca: readFileSync(caFile), agent: false });
    const [response] = (await once(outgoing.end(body && JSON.stringify(body)), "response")) as [IncomingMessage];
    if (response.statusCode !== 200 && response.statusCode !== 409) throw new Error(`${path}: ${response.statusCode}`);
    return (await json(response)) as T;
  }
  async function acquire(user: Credential, body: object): Promise<string> {
    for (let tries = 0; tries < 8; tries++) {
      const { outcome, lease } = await call<Outcome>(user, "POST", "/v1/leases", body);
      if (outcome === "acquired" && lease) return lease.id;
      if (outcome !== "booting") throw new Error(`A lease was refused: ${outcome}.`);
    }
    throw new Error("A device never finished booting.");
  }
  async function awaitFreeSlot(): Promise<void> {
    for (let tries = 0; (await simhost<{ devices: object[] }>("status")).devices.length > 0; tries++)
      if (tries === 100) throw new Error("A device was never removed.");
  }

  const firstOfAlice = await simhost<Credential>("tokens", "create", "alice");
  const bob = await simhost<Credential>("tokens", "create", "bob");
  const granted = { shape: SHAPE, lane: "checkout", attemptKey: "granted-key", label: "checkout test" };
  const refused = { shape: SHAPE, lane: "second", attemptKey: "refused-key" };
  const released = await acquire(firstOfAlice, granted);
  const alice = await simhost<Credential>("tokens", "rotate", firstOfAlice.credentialId);
  if ((await call<Outcome>(alice, "POST", "/v1/leases", refused)).outcome !== "waiting")
    throw new Error("A full host did not refuse.");

  const screenshot = join(scratch, "page.png");
  for (const args of [
    ["open", pageUrl],
    ["screenshot", screenshot],
  ]) {
    await run("node_modules/agent-device/bin/agent-device.mjs", args, {
      HOME: join(scratch, "alice"),
      AGENT_DEVICE_DAEMON_BASE_URL: url,
      AGENT_DEVICE_DAEMON_AUTH_TOKEN: alice.token,
      AGENT_DEVICE_SESSION: granted.lane,
      NODE_EXTRA_CA_CERTS: caFile,
    });
  }
  await call(alice, "DELETE", `/v1/leases/${released}`);
  await awaitFreeSlot();
  const revoked = await acquire(bob, { shape: SHAPE, lane: "nightly", attemptKey: "nightly-key" });
  await simhost("tokens", "revoke", bob.credentialId);
  await awaitFreeSlot();

  const keys = [];
  for (const body of [granted, refused]) keys.push({ body, outcome: await call(alice, "POST", "/v1/leases", body) });
  return {
    settings: SETTINGS,
    tokens: { live: alice.token, rotated: firstOfAlice.token, revoked: bob.token },
    me: await call(alice, "GET", "/v1/me"),
    leases: await Promise.all([released, revoked].map((id) => call(alice, "GET", `/v1/leases/${id}`))),
    keys,
    artifacts: await call(alice, "GET", "/v1/artifacts"),
    screenshotSha256: createHash("sha256").update(readFileSync(screenshot)).digest("hex"),
    audit: await simhost("audit"),
    // Last, since it says when each token was used.
    credentials: await simhost("tokens", "list"),
  };
}

/** Folds each write-ahead log into its database, and drops the free pages, which can hold deleted text. */
function compactDatabases(): void {
  for (const file of globSync("**/*.db", { cwd: home })) {
    const database = new DatabaseSync(join(home, file));
    // These are the only edits to stored data. A device's record names a folder that went with the device.
    const texts = `SELECT t.name AS owner, c.name FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND c.type = 'TEXT'`;
    for (const { owner, name } of database.prepare(texts).all())
      database.prepare(`UPDATE ${owner} SET "${name}" = replace("${name}", ?, '/recorded')`).run(scratch);
    // The id is this machine's, and without it every machine sees the same reboot.
    if (file.endsWith("allocator.db"))
      database.exec(`UPDATE facts SET value = '"an earlier boot"' WHERE name = 'bootId'`);
    database.exec("VACUUM");
    database.close();
  }
}

function requireNothingOfThisMachine(dir: string): void {
  const addresses = Object.values(networkInterfaces()).flatMap((entries) => entries ?? []);
  const routable = addresses.filter(({ internal }) => !internal).map(({ address }) => address);
  const traces = [scratch, checkout, process.execPath, `${homedir()}/`, hostname(), ...routable];
  const patterns = traces.filter((trace) => trace !== "localhost");
  for (const file of globSync(["**", "**/.*"], { cwd: dir }).filter((one) => statSync(join(dir, one)).isFile())) {
    const text = readFileSync(join(dir, file), "latin1");
    const decoded = file.endsWith(".pem") ? atob(text.replace(/-----.*-----/g, "")) : "";
    const found = patterns.find((trace) => (text + decoded).includes(trace));
    if (found) throw new Error(`${file} holds ${found}, so nothing was recorded.`);
  }
}

const site = createServer((_request, response) => response.setHeader("content-type", "text/html").end(PAGE));
await once(site.listen(0, "127.0.0.1"), "listening");
try {
  const answers = await useHost(`http://127.0.0.1:${(site.address() as AddressInfo).port}/`).finally(() =>
    simhost("stop", "--release"),
  );
  compactDatabases();
  const draft = join(scratch, "draft");
  cpSync(home, join(draft, "home"), { recursive: true, filter: (path) => !LEFT_OUT.test(relative(home, path)) });
  for (const [name, value] of Object.entries({ answers: { recordedAt: new Date(), ...answers }, names }))
    writeFileSync(join(draft, `${name}.json`), `${JSON.stringify(value, null, 2)}\n`);
  requireNothingOfThisMachine(draft);
  cpSync(draft, target, { recursive: true });
  console.log(`Recorded release ${version} in ${target}.`);
} finally {
  site.close();
  rmSync(scratch, { recursive: true, force: true });
}
