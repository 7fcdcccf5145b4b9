import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import * as z from "zod";
import { type Lease, outcomeSchema } from "../src/contract/api.ts";
import { DEVICE_PROCESS_FILES } from "../src/contract/device-files.ts";
import { type Status, statusSchema } from "../src/contract/status.ts";
import { deviceProcessRecordSchema } from "../src/contract/streams.ts";
import { install } from "../src/home/install.ts";
import { Home, type Service } from "../src/home/paths.ts";
import { RELEASE_ROOT } from "../src/home/release.ts";
import { runningProcess } from "../src/home/service-record.ts";
import { setSetting } from "../src/home/settings.ts";
import { poll } from "../src/system/async/clock.ts";
import { readRecord } from "../src/system/fs/files.ts";
import { buildInstantRelease } from "../test/support/instant/release.ts";
import { Client } from "./http.ts";

export const PIXEL = { platform: "web", deviceType: "Pixel 8" } as const;

/** The engine answers this one from memory, and the host forwards it like any other. */
export const ENGINE_COMMAND = "capabilities";

/** The benchmark is itself the load, and must not be refused for it. */
const SETTINGS = {
  listen: "127.0.0.1:0",
  "disk.floorBytes": 0,
  "pressure.maxLoadRatio": 1000,
  "pressure.minAvailableMemoryRatio": 0,
  "leases.maxPerUser": 1000,
  "leases.idleSeconds": 3600,
};

export function until(holds: () => Promise<boolean>, everyMs = 50): Promise<true> {
  return poll(AbortSignal.timeout(120_000), everyMs, async () => (await holds()) || undefined);
}

export function processOf({ home }: BenchHost, { device }: Lease): number {
  const file = join(home.devices, "web", device?.id ?? "", "run", DEVICE_PROCESS_FILES.record);
  const record = readRecord(file, deviceProcessRecordSchema);
  if (!record) throw new Error("The device has no process");
  return record.process.pid;
}

export async function acquireWith(client: Client, terms: object = {}): Promise<Lease> {
  const request = JSON.stringify({ shape: PIXEL, attemptKey: crypto.randomUUID(), ...terms });
  const outcome = outcomeSchema.parse(JSON.parse(await client.text("POST", "/v1/leases", request)));
  if (outcome.outcome !== "acquired") throw new Error(`No device: ${JSON.stringify(outcome)}`);
  return outcome.lease;
}

/** A host of four real processes in a folder of its own, used over HTTPS. */
export class BenchHost implements AsyncDisposable {
  readonly scratch = realpathSync(mkdtempSync(join(tmpdir(), "simhost-bench-")));
  readonly home = new Home(join(this.scratch, "home"));
  readonly env = {
    PATH: process.env.PATH,
    SIMHOST_HOME: this.home.root,
    NODE_OPTIONS: process.env.BENCH_NODE_OPTIONS,
    // An update's tarball holds all its packages, and the benchmark stays on this machine.
    npm_config_offline: "true",
  };
  launcher = join(RELEASE_ROOT, "bin", "simhost.js");
  endpoint = { url: "", caFile: "", token: "" };
  client = new Client("", "");

  /** `instant` puts the driver and engine of `test/support/instant` in place of Chromium and agent-device. */
  static async start(
    devices: "real" | "instant",
    settings: Record<string, unknown> = {},
    nodeOptions = "",
  ): Promise<BenchHost> {
    const host = new BenchHost();
    if (nodeOptions) host.env.NODE_OPTIONS = `${host.env.NODE_OPTIONS ?? ""} ${nodeOptions}`;
    if (devices === "instant") host.launcher = await buildInstantRelease(join(host.scratch, "release"));
    install(host.home);
    for (const [key, value] of Object.entries({ ...SETTINGS, ...settings })) setSetting(host.home, key, value);
    await host.resume();
    return host;
  }

  async cli(...args: string[]): Promise<string> {
    return (await promisify(execFile)(process.execPath, [this.launcher, ...args], { env: this.env, timeout: 300_000 }))
      .stdout;
  }

  async resume(): Promise<void> {
    const started = z
      .object({ url: z.string(), caFile: z.string() })
      .parse(JSON.parse(await this.cli("start", "--detach", "--json")));
    this.endpoint = { ...started, token: readFileSync(this.home.ownerToken, "utf8").trim() };
    this.client.close();
    this.client = new Client(started.url, this.endpoint.token, readFileSync(started.caFile, "utf8"));
  }

  acquire(): Promise<Lease> {
    return acquireWith(this.client);
  }

  async acquireMany(count: number): Promise<Lease[]> {
    const leases: Lease[] = [];
    while (leases.length < count) leases.push(await this.acquire());
    return leases;
  }

  renew({ id }: Lease): Promise<string> {
    return this.client.text("POST", `/v1/leases/${id}/renew`);
  }

  release({ id }: Lease): Promise<string> {
    return this.client.text("DELETE", `/v1/leases/${id}`);
  }

  async status(): Promise<Status> {
    return statusSchema.parse(JSON.parse(await this.client.text("GET", "/v1/status")));
  }

  async pidOf(service: Service): Promise<number> {
    const running = await runningProcess(this.home, service);
    if (!running) throw new Error(`The ${service} is not running`);
    return running.pid;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.client.close();
    await this.cli("stop", "--release");
    rmSync(this.scratch, { recursive: true, force: true });
  }
}
