/**
 * One user at every limit of docs/security.md, as a process of its own: `greedy-user.ts URL CA_FILE LANE LEASE_ID`, with the token
 * in TOKEN. It prints "ready" once it holds all that it can hold, and then each kind of refusal when it first meets it.
 */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { PassThrough, Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { sha256 } from "../src/system/ids.ts";
import { readBody } from "../src/system/net/http.ts";
import { Client } from "./http.ts";

const [url = "", caFile = "", session = "", leaseId = ""] = process.argv.slice(2);
const client = new Client(url, process.env.TOKEN ?? "", readFileSync(caFile, "utf8"));
const met = new Set<string>();

async function ask(...request: Parameters<Client["open"]>): Promise<string> {
  const response = await client.open(...request);
  const text = await readBody(response, 2 ** 26);
  const refusal = response.statusCode === 200 ? undefined : /"message":"([^"]*)/.exec(text)?.[1];
  if (refusal && !met.has(refusal) && met.add(refusal)) console.log(refusal);
  return text;
}

/** Each of `count` workers asks again as soon as it has an answer, even a refusal. */
function keepAsking(count: number, work: () => Promise<unknown>): void {
  const worker = async (): Promise<never> => {
    for (;;) await work().catch(() => sleep(100));
  };
  for (let started = 0; started < count; started++) void worker();
}

function commandOf(command: string, positionals: unknown[], flags: object = {}): string {
  const params = { session, command, positionals, flags };
  return JSON.stringify({ jsonrpc: "2.0", id: 1, method: "agent_device.command", params });
}

async function ticketFor(sizeBytes: number): Promise<string> {
  const file = { sha256: sha256(crypto.randomUUID()), sizeBytes, fileName: "app.apk", artifactType: "file" };
  return `/upload/direct/${JSON.parse(await ask("POST", "/upload/preflight", JSON.stringify(file))).uploadId}`;
}

/** A byte a second keeps an upload from counting as abandoned. */
async function* trickle(): AsyncGenerator<string> {
  for (;;) yield await sleep(1000, "x");
}

async function sitOnConnection(): Promise<void> {
  await once(connect(Number(new URL(url).port), "127.0.0.1").resume(), "close");
  await sleep(1000);
}

const oneMore = JSON.stringify({ shape: { platform: "web", deviceType: "Pixel 8" } });
const tooMany = commandOf("type", Array(450_000).fill(1));
await ask("POST", "/v1/leases", oneMore);
await ask("POST", "/rpc", tooMany);

// What it keeps open: streams, uploads, long commands with large bodies, and connections with a token and without.
for (let count = 0; count < 128; count++) (await client.open("GET", "/v1/events")).resume();
await ask("GET", "/v1/events");
for (let count = 0; count < 99; count++) {
  const body = new PassThrough();
  ask("PUT", await ticketFor(80 * 2 ** 20), () => body).catch(() => undefined);
  body.write("x");
  Readable.from(trickle()).pipe(body);
}
await ticketFor(2 ** 30);
const padding = "x".repeat(500_000);
const heavy = commandOf("wait", ["500000"], { one: padding, two: padding });
keepAsking(16, () => ask("POST", "/rpc", heavy));
keepAsking(156, () => ask("POST", "/rpc", commandOf("wait", ["500000"])));
keepAsking(512, sitOnConnection);
await sleep(2000);

// What is sent without a pause.
keepAsking(40, () => ask("POST", "/rpc", commandOf("snapshot", [])));
keepAsking(6, () => ask("POST", "/rpc", tooMany));
keepAsking(6, () => ask("POST", "/v1/plan", tooMany));
keepAsking(2, () => ask("POST", "/rpc", heavy));
keepAsking(220, () => ask("GET", "/v1/status"));
keepAsking(10, () => ask("POST", "/v1/leases", oneMore));
keepAsking(10, () => ask("POST", `/v1/leases/${leaseId}/renew`));
keepAsking(2, () => ticketFor(2 ** 30));
console.log("ready");
