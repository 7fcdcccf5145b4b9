import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { resolveShape } from "../../src/contract/resolve-shape.ts";
import { localDrivers } from "../../src/drivers/local-drivers.ts";
import { install } from "../../src/home/install.ts";
import { Home } from "../../src/home/paths.ts";
import { readAllocatorConfig } from "../../src/home/settings.ts";
import { randomId } from "../../src/system/ids.ts";
import { clearScratch, processesNaming, scratchDir } from "../support/commands.ts";
import { StandIns } from "../support/stand-ins.ts";

/** One real driver in this process, on stand-in tools. Whatever it made is removed after the test. */
export class DriverUnderTest {
  scratch = scratchDir();
  home = new Home(join(this.scratch, "home"));
  tools = new StandIns(join(this.scratch, "tools"));
  devices = [];

  constructor(platform) {
    this.platform = platform;
    install(this.home);
    mkdirSync(this.home.devices, { recursive: true });
    this.config = readAllocatorConfig(this.home);
    this.root = join(this.home.devices, platform === "ios" ? "ios-instances" : platform);
    this.templates = join(this.home.devices, `${platform}-templates`);
    for (const [name, value] of Object.entries(this.tools.env)) vi.stubEnv(name, value);
    this.restart();
    onTestFinished(() => this.#dispose());
  }

  get signal() {
    return AbortSignal.timeout(90_000);
  }

  /** A new driver that knows only what is on disk, as after a crash of the allocator. */
  restart() {
    this.driver = localDrivers(this.home, () => this.config, { warn: () => {} })[this.platform];
  }

  async plan(request = {}) {
    const catalog = { platform: this.platform, ...(await this.driver.catalog(this.signal)) };
    const device = {
      id: randomId(this.platform),
      shape: resolveShape(catalog, { platform: this.platform, ...request }).shape,
    };
    this.devices.push(device);
    return device;
  }

  async created(request) {
    const device = await this.plan(request);
    await this.driver.create(device, this.signal);
    return device;
  }

  async boot(device) {
    device.access = await this.driver.boot(device, this.signal);
    await this.driver.validate(device, this.signal);
    return device;
  }

  async booted(request) {
    return this.boot(await this.created(request));
  }

  async health({ id }) {
    return (await this.driver.inspect(this.signal)).devices.get(id);
  }

  async #dispose() {
    this.tools.mend();
    try {
      for (const device of this.devices) await this.driver.remove(device, this.signal);
      await expect.poll(() => processesNaming(this.home.root).map(({ command }) => command.slice(0, 200))).toEqual([]);
    } finally {
      vi.unstubAllEnvs();
      clearScratch(this.scratch);
    }
  }
}
