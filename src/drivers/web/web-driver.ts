import { mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import type { AllocatorConfig } from "../../contract/config.ts";
import type { Probe } from "../../contract/continuity.ts";
import type { DeviceAccess } from "../../contract/device.ts";
import type { Catalog } from "../../contract/shape.ts";
import type { Check } from "../../contract/upkeep.ts";
import { readRecord, writeJsonFile, writePrivateFile } from "../../system/fs/files.ts";
import type { OwnedRoot } from "../../system/fs/owned-root.ts";
import { startedAt } from "../../system/process/process-table.ts";
import { identify, isAlive, processIdentitySchema } from "../../system/process/processes.ts";
import type { DeviceRef, Driver, DriverTiming, Health, Inventory } from "../driver.ts";
import { fingerprintOf } from "../fingerprint.ts";
import { browserVersion, findBrowser } from "./browser.ts";
import { BrowserProcess, SITE_DATA, START_MS } from "./browser-process.ts";
import { checkBrowser } from "./checks.ts";
import { frontPage, screenshotOf } from "./devtools.ts";
import { DESKTOP, modelIdOf, WEB_MODELS } from "./models.ts";

const RUNTIME_ID = "chromium";
const PROFILE_MARKER = "simhost-device";
const PROBE_MS = 10_000;

const bootRecordSchema = z.object({
  port: z.number(),
  path: z.string(),
  allowLoopback: z.boolean(),
  processes: z.array(processIdentitySchema),
});
type BootRecord = z.infer<typeof bootRecordSchema>;

async function isRunning({ processes }: BootRecord): Promise<boolean> {
  return (await Promise.all(processes.map(isAlive))).every(Boolean);
}

/** Each device is a Chromium under a process of the device's own, with a folder for profile, home and temporary files. */
export class WebDriver implements Driver {
  readonly platform = "web";
  readonly timing: DriverTiming = { startMs: START_MS, callMs: 20_000, settleMs: 0, inspectEveryMs: 2000 };
  readonly deviceBytes = 128 * 2 ** 20;
  readonly #root: OwnedRoot;
  readonly #trials: OwnedRoot;
  readonly #settings: () => AllocatorConfig["web"];
  #lastSeen: { build: string; version: string } | undefined;

  constructor(root: OwnedRoot, settings: () => AllocatorConfig["web"], trials: OwnedRoot) {
    this.#root = root;
    this.#trials = trials;
    this.#settings = settings;
  }

  async catalog(signal: AbortSignal): Promise<Catalog> {
    const browser = findBrowser(this.#settings().browser);
    const build = `${browser}@${statSync(browser).ctimeMs}`;
    if (this.#lastSeen?.build !== build) this.#lastSeen = { build, version: await browserVersion(browser, signal) };
    const runtime = { id: `${RUNTIME_ID}-${this.#lastSeen.version}`, osVersion: this.#lastSeen.version };
    return {
      defaultModelId: modelIdOf(DESKTOP),
      models: WEB_MODELS.map((model) => ({ id: modelIdOf(model), name: model.name, runtimeIds: [runtime.id] })),
      runtimes: [runtime],
    };
  }

  async check(signal: AbortSignal): Promise<Check[]> {
    const browser = findBrowser(this.#settings().browser);
    return checkBrowser(this.#trials, browser, await browserVersion(browser, signal), signal);
  }

  async inspect(): Promise<Inventory> {
    const devices = new Map<string, Health>();
    for (const id of this.#root.entries()) devices.set(id, await this.#health(id));
    return { devices, external: [] };
  }

  async create({ id }: DeviceRef): Promise<void> {
    this.#root.ensure();
    mkdirSync(this.#root.pathOf(id), { mode: 0o700 });
  }

  async boot({ id, shape }: DeviceRef, signal: AbortSignal): Promise<DeviceAccess> {
    const model = WEB_MODELS.find((candidate) => modelIdOf(candidate) === shape.modelId);
    if (!model) throw new Error(`this release has no model ${shape.modelId}`);
    const { browser: configured, allowLoopback } = this.#settings();
    const browser = new BrowserProcess(this.#root, id);
    const launch = { executable: findBrowser(configured), version: shape.osVersion, model, allowLoopback };
    const { process: own, browserPid, port, path } = await browser.start(launch, signal);

    writePrivateFile(join(browser.profileDir, SITE_DATA, PROFILE_MARKER), id);
    const processes = [own, await identify(browserPid)];
    writeJsonFile(this.#recordFile(id), bootRecordSchema.parse({ port, path, allowLoopback, processes }));
    return { platform: "web", id, cdpUrl: `ws://127.0.0.1:${port}${path}`, processDir: browser.processDir };
  }

  async validate({ id }: DeviceRef, signal: AbortSignal): Promise<void> {
    const record = await this.#runningRecord(id);
    if (record.allowLoopback !== this.#settings().allowLoopback)
      throw new Error("the setting web.allowLoopback has changed since the browser started");
    if (!(await frontPage(record.port, signal))) throw new Error("the browser has no page");
  }

  async probe({ id }: DeviceRef, _access: DeviceAccess, signal: AbortSignal): Promise<Probe> {
    const [record, dataRoot] = [this.#record(id), new BrowserProcess(this.#root, id).profileDir];
    const known = {
      dataRoot,
      dataFingerprint: fingerprintOf(join(dataRoot, SITE_DATA), PROFILE_MARKER, record !== undefined),
      servicePid: process.pid,
    };
    const browser = record?.processes.at(-1);
    if (!record || !browser) return { ...known, lifecycleState: "unknown", responsive: false };
    if (!(await isAlive(browser))) return { ...known, lifecycleState: "shutdown", responsive: false };
    const page = frontPage(record.port, AbortSignal.any([signal, AbortSignal.timeout(PROBE_MS)])).catch(() => false);
    return {
      ...known,
      lifecycleState: "booted",
      bootedAt: startedAt(browser),
      responsive: Boolean(await page) && (await this.#health(id)) === "running",
    };
  }

  folderOf({ id }: DeviceRef): string {
    return this.#root.pathOf(id);
  }

  async screenshot({ id }: DeviceAccess, signal: AbortSignal): Promise<Buffer> {
    const { port } = await this.#runningRecord(id);
    // A browser that 0.4.0 booted has no process of its own.
    return (await new BrowserProcess(this.#root, id).screenshot(signal)) ?? screenshotOf(port, signal);
  }

  async remove({ id }: DeviceRef, signal: AbortSignal): Promise<void> {
    await new BrowserProcess(this.#root, id).remove(signal);
  }

  #recordFile(id: string): string {
    return join(this.#root.pathOf(id), "boot.json");
  }

  #record(id: string): BootRecord | undefined {
    return readRecord(this.#recordFile(id), bootRecordSchema);
  }

  async #runningRecord(id: string): Promise<BootRecord> {
    const record = this.#record(id);
    if (!record || !(await isRunning(record))) throw new Error("the browser is not running");
    return record;
  }

  async #health(id: string): Promise<Health> {
    const record = this.#record(id);
    if (!record) return "unknown";
    return (await isRunning(record)) ? "running" : "stopped";
  }
}
