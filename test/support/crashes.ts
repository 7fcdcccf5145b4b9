import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect } from "vitest";
import { readIfPresent } from "../../src/system/files.ts";
import { Home } from "../../src/system/home.ts";
import { runningProcess } from "../../src/system/service-record.ts";
import { ROOT } from "./commands.ts";

/** Has the host's supervisor killed at named points. Make it before the host starts. */
export class Crashes {
  #host;

  constructor(host) {
    this.#host = host;
    host.env.NODE_OPTIONS = `--import=${pathToFileURL(join(ROOT, "test/support/crash-at-steps.js"))}`;
  }

  arm(points) {
    rmSync(join(this.#host.home, "crashed-at"), { force: true });
    writeFileSync(join(this.#host.home, "crash-at"), points.join("\n"));
  }

  get reached() {
    return (readIfPresent(join(this.#host.home, "crashed-at")) ?? "").split("\n").filter(Boolean);
  }

  /** Returns once the supervisor has died at that point. */
  async at(point) {
    await expect.poll(() => this.reached.at(-1), { interval: 20 }).toBe(point);
    await expect.poll(() => runningProcess(new Home(this.#host.home), "supervisor"), { interval: 20 }).toBeUndefined();
  }
}
