/**
 * Records a release in test/releases/VERSION, for later releases to be tested against: a host's and a gateway's home
 * that the release made, what it answered about each, and the names that its docs show.
 * Usage: npm run record-release -- COMMIT|BUILT_CHECKOUT
 */
import { createHash, X509Certificate } from "node:crypto";
import { once } from "node:events";
import {
  cpSync,
  existsSync,
  globSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { createServer, type IncomingMessage } from "node:http";
import { request } from "node:https";
import type { AddressInfo } from "node:net";
import { homedir, hostname, networkInterfaces, tmpdir } from "node:os";
import { join, relative } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { documentedNames } from "./documented-names.ts";
import { ROOT, releaseFromArguments } from "./earlier-release.ts";

type Credential = { userId: string; credentialId: string; token: string };
type Owner = <T>(...args: string[]) => Promise<T>;
type Address = { url: string; caFile: string };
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
const GATEWAY_SETTINGS = {
  "tls.names": ["fleet.example"],
  "audit.keepDays": 30,
  "leases.limits": [{ users: ["agent-*"], maxLeases: 2 }],
};
/** What belongs to running processes or to this machine, and is made again at a start. */
const LEFT_OUT = /^((allocator|gateway)\/)?(logs|logins|run)$|\.db(-wal|-shm|\.reserve)$/;

const release = releaseFromArguments("record-release");
const target = join(ROOT, "test/releases", release.version);
if (existsSync(target))
  throw new Error(`Release ${release.version} is already recorded, and a recording never changes.`);
const names = documentedNames(release.checkout);
const scratch = mkdtempSync(join(tmpdir(), "simhost-record-"));

/** The owner's CLI in one home. With "gateway" as its first word, it acts on that home's gateway. */
function ownerOf(home: string, ...firstWords: string[]): Owner {
  const terminal = { cwd: scratch, env: { PATH: process.env.PATH, SIMHOST_HOME: join(scratch, home) } };
  return async (...args) => JSON.parse(await release.run("simhost", [...firstWords, ...args, "--json"], terminal));
}

async function start(owner: Owner, settings: object): Promise<Address> {
  for (const [key, value] of Object.entries(settings)) await owner("config", "set", key, JSON.stringify(value));
  return owner("start", "--detach", "--listen", "127.0.0.1:0");
}

async function until(what: string, holds: () => Promise<boolean>): Promise<void> {
  for (let tries = 0; !(await holds()); tries++) {
    if (tries === 120) throw new Error(`It never came about that ${what}.`);
    await sleep(1000);
  }
}

function apiAt({ url, caFile }: Address) {
  return async <T>(token: string, method: string, path: string, body?: object): Promise<T> => {
    const headers = { authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) };
    const outgoing = request(url + path, { method, headers, ca: readFileSync(caFile), agent: false });
    const [response] = (await once(outgoing.end(body && JSON.stringify(body)), "response")) as [IncomingMessage];
    if (response.statusCode !== 200 && response.statusCode !== 409) throw new Error(`${path}: ${response.statusCode}`);
    return (await json(response)) as T;
  };
}

/** Uses a host, or a gateway, as a team would, and returns what the release then tells the team. */
async function useAsTeam(owner: Owner, address: Address) {
  const call = apiAt(address);
  async function acquire({ token }: Credential, body: object): Promise<string> {
    for (let tries = 0; tries < 8; tries++) {
      const { outcome, lease } = await call<Outcome>(token, "POST", "/v1/leases", body);
      if (outcome === "acquired" && lease) return lease.id;
      if (outcome !== "booting") throw new Error(`A lease was refused: ${outcome}.`);
    }
    throw new Error("A device never finished booting.");
  }

  const firstOfAlice = await owner<Credential>("tokens", "create", "alice");
  const bob = await owner<Credential>("tokens", "create", "bob");
  const granted = { shape: SHAPE, lane: "checkout", attemptKey: "granted-key", label: "checkout test" };
  const refused = { shape: SHAPE, lane: "second", attemptKey: "refused-key" };
  const released = await acquire(firstOfAlice, granted);
  const { token } = await owner<Credential>("tokens", "rotate", firstOfAlice.credentialId);
  if ((await call<Outcome>(token, "POST", "/v1/leases", refused)).outcome !== "waiting")
    throw new Error("A full host did not refuse.");

  const screenshot = join(scratch, "page.png");
  const env = {
    PATH: process.env.PATH,
    HOME: mkdtempSync(join(scratch, "alice-")),
    AGENT_DEVICE_DAEMON_BASE_URL: address.url,
    AGENT_DEVICE_DAEMON_AUTH_TOKEN: token,
    AGENT_DEVICE_SESSION: granted.lane,
    NODE_EXTRA_CA_CERTS: address.caFile,
  };
  await release.run("agent-device", ["open", siteUrl], { cwd: scratch, env });
  await release.run("agent-device", ["screenshot", screenshot], { cwd: scratch, env });

  const isEmpty = async () => (await call<{ devices: object[] }>(token, "GET", "/v1/status")).devices.length === 0;
  await call(token, "DELETE", `/v1/leases/${released}`);
  await until("the released device was removed", isEmpty);
  const revoked = await acquire(bob, { shape: SHAPE, lane: "nightly", attemptKey: "nightly-key" });
  // Usage is reported in whole seconds, so a shorter lease would show as none.
  await sleep(1000);
  await owner("tokens", "revoke", bob.credentialId);
  await until("the revoked token's device was removed", isEmpty);

  const keys = [];
  for (const body of [granted, refused]) keys.push({ body, outcome: await call(token, "POST", "/v1/leases", body) });
  return {
    tokens: { live: token, rotated: firstOfAlice.token, revoked: bob.token },
    me: await call(token, "GET", "/v1/me"),
    leases: await Promise.all([released, revoked].map((id) => call(token, "GET", `/v1/leases/${id}`))),
    keys,
    artifacts: await call(token, "GET", "/v1/artifacts"),
    screenshotSha256: createHash("sha256").update(readFileSync(screenshot)).digest("hex"),
  };
}

/** Asked last, since the list of tokens says when each was used. */
async function ownersAnswers(owner: Owner): Promise<object> {
  return { audit: await owner("audit"), credentials: await owner("tokens", "list"), recordedAt: new Date() };
}

async function recordHost(): Promise<object> {
  const owner = ownerOf("home");
  try {
    const answers = await useAsTeam(owner, await start(owner, SETTINGS));
    return { settings: SETTINGS, ...answers, ...(await ownersAnswers(owner)) };
  } finally {
    await owner("stop", "--release");
  }
}

/** Only the gateway's home is kept. Its host has a home of its own. */
async function recordGateway(): Promise<object> {
  const [owner, host] = [ownerOf("gateway-home", "gateway"), ownerOf("member")];
  const invite = async (name: string) => (await owner<{ invitation: string }>("hosts", "invite", name)).invitation;
  try {
    const address = await start(owner, GATEWAY_SETTINGS);
    await start(host, SETTINGS);
    await host("join", await invite("removed"));
    await host("leave");
    await host("join", await invite("mini-1"));
    const answers = await useAsTeam(owner, address);
    const get = <T>(path: string) => apiAt(address)<T>(answers.tokens.live, "GET", path);
    const usage = () => get<{ total: { leases: number } }>("/v1/usage/report");
    await until("the host reported its usage", async () => (await usage()).total.leases === answers.leases.length);

    await invite("invited");
    await owner("hosts", "drain", "mini-1");
    const viewer = await owner<Credential>("tokens", "create", "wallboard", "--role", "viewer", "--expires", "90d");
    // The address is taken out again, so that no test sends anything to it.
    await owner("config", "set", "webhooks.urls", JSON.stringify([siteUrl]));
    await owner("webhooks", "test");
    await owner("config", "unset", "webhooks.urls");
    return {
      settings: GATEWAY_SETTINGS,
      ...answers,
      tokens: { ...answers.tokens, viewer: viewer.token },
      caCertificate: readFileSync(address.caFile, "utf8"),
      usage: await usage(),
      eventsAfter: (await get<{ eventsAfter: number }>("/v1/status")).eventsAfter,
      hosts: await owner("hosts", "list"),
      webhooks: { secret: await owner("webhooks", "secret"), deliveries: await owner("webhooks", "list") },
      ...(await ownersAnswers(owner)),
    };
  } finally {
    await owner("stop").finally(() => host("stop", "--release"));
  }
}

/** Folds each write-ahead log into its database, and drops the free pages, which can hold deleted text. */
function compactDatabases(home: string): void {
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

/** The words in a file. A short host name can occur by chance in a key, a signature or a picture, so those have none. */
function wordsIn(text: string): string {
  if (text.startsWith("\x89PNG")) return "";
  return text.replace(/-----BEGIN ([A-Z ]+)-----.*?-----END \1-----/gs, (pem, kind) => {
    if (kind !== "CERTIFICATE") return "";
    const { subject, issuer, subjectAltName } = new X509Certificate(pem.replaceAll("\\n", "\n"));
    return [subject, issuer, subjectAltName].join("\n");
  });
}

function requireNothingOfThisMachine(dir: string): void {
  const addresses = Object.values(networkInterfaces()).flatMap((entries) => entries ?? []);
  const routable = addresses.filter(({ internal }) => !internal).map(({ address }) => address);
  const traces = [scratch, release.checkout, process.execPath, `${homedir()}/`, ...routable];
  const name = new RegExp(`\\b${RegExp.escape(hostname())}\\b`);
  for (const file of globSync(["**", "**/.*"], { cwd: dir }).filter((one) => statSync(join(dir, one)).isFile())) {
    const text = wordsIn(readFileSync(join(dir, file), "latin1"));
    const found = traces.find((trace) => text.includes(trace)) ?? name.exec(text)?.[0];
    if (found && found !== "localhost") throw new Error(`${file} holds ${found}, so nothing was recorded.`);
  }
}

const draft = join(scratch, "draft");

function keepHome(name: string): void {
  const home = join(scratch, name);
  compactDatabases(home);
  cpSync(home, join(draft, name), { recursive: true, filter: (path) => !LEFT_OUT.test(relative(home, path)) });
}

function keepJson(name: string, value: object): void {
  writeFileSync(join(draft, name), `${JSON.stringify(value, null, 2)}\n`);
}

const site = createServer((_request, response) => response.setHeader("content-type", "text/html").end(PAGE));
await once(site.listen(0, "127.0.0.1"), "listening");
const siteUrl = `http://127.0.0.1:${(site.address() as AddressInfo).port}/`;
try {
  mkdirSync(draft);
  keepJson("names.json", names);
  keepJson("answers.json", await recordHost());
  keepHome("home");
  keepJson("gateway-answers.json", await recordGateway());
  keepHome("gateway-home");
  requireNothingOfThisMachine(draft);
  cpSync(draft, target, { recursive: true });
  console.log(`Recorded release ${release.version} in ${target}.`);
} finally {
  site.close();
  rmSync(scratch, { recursive: true, force: true });
}
