import { existsSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { BrowserProcess } from "../../../src/drivers/web/browser-process.ts";
import { DESKTOP, modelIdOf } from "../../../src/drivers/web/models.ts";
import { findDeviceProcess } from "../../../src/home/device-process.ts";
import { isAlive } from "../../../src/system/process/processes.ts";
import { WebDriver as Folders } from "../../support/instant/web-driver.ts";

const hasProcess = ({ shape }) => shape.modelId === modelIdOf(DESKTOP);

/** Instant devices that an update can probe. A desktop also has a process of its own, which serves streams and can die. */
export class WebDriver extends Folders {
  /** As a browser does, so that a full disk refuses it. */
  deviceBytes = 128 * 2 ** 20;
  #root;

  constructor(root) {
    super(root);
    this.#root = root;
  }

  async inspect() {
    const devices = new Map();
    for (const id of this.#root.entries()) devices.set(id, await this.#health(id));
    return { devices, external: [] };
  }

  async boot(device, signal) {
    const access = await super.boot(device, signal);
    if (hasProcess(device)) {
      const own = new BrowserProcess(this.#root, device.id);
      await own.start({ executable: "", version: device.shape.osVersion, model: DESKTOP }, signal);
      access.processDir = own.processDir;
    }
    writeFileSync(this.#bootFile(device.id), "");
    return access;
  }

  async validate({ id }) {
    if ((await this.#health(id)) !== "running") throw new Error("the device is not running");
  }

  async probe({ id }) {
    const known = { dataRoot: this.#root.pathOf(id), servicePid: process.pid };
    if ((await this.#health(id)) !== "running") return { ...known, lifecycleState: "shutdown", responsive: false };
    return { ...known, lifecycleState: "booted", responsive: true, bootedAt: statSync(this.#bootFile(id)).mtimeMs };
  }

  remove(device, signal) {
    return hasProcess(device) ? new BrowserProcess(this.#root, device.id).remove(signal) : super.remove(device);
  }

  #bootFile(id) {
    return join(this.#root.pathOf(id), "booted");
  }

  async #health(id) {
    if (!existsSync(this.#bootFile(id))) return "unknown";
    const own = findDeviceProcess(new BrowserProcess(this.#root, id).processDir);
    return !own || (await isAlive(own.process)) ? "running" : "stopped";
  }
}
