import { existsSync } from "node:fs";
import { join } from "node:path";
import { makePrivateDir, writePrivateFile } from "../../system/files.ts";
import { Mutex } from "../../system/mutex.ts";
import type { OwnedRoot } from "../../system/owned-root.ts";
import { AGENT_DEVICE_VERSION } from "./packages.ts";

/** The engine's XCTest runner takes minutes to build, so all engines share one build for each Xcode. */
export class RunnerBuilds {
  readonly #root: OwnedRoot;
  readonly #building = new Mutex();

  constructor(root: OwnedRoot) {
    this.#root = root;
  }

  /** Where an engine builds the runner, or finds it. */
  derivedDataFor(xcodeBuild: string | undefined): string {
    return join(this.#root.pathOf(nameOf(xcodeBuild)), "derived");
  }

  /** Calls `build` unless one has succeeded. Others wait for it, and what a failed one left is never used. */
  ensure(xcodeBuild: string | undefined, signal: AbortSignal, build: () => Promise<void>): Promise<void> {
    const name = nameOf(xcodeBuild);
    const done = join(this.#root.pathOf(name), "built");
    return this.#building.run(name, signal, async () => {
      if (existsSync(done)) return;
      this.#root.ensure();
      await this.#root.remove(name);
      makePrivateDir(this.#root.pathOf(name));
      await build();
      writePrivateFile(done, "");
    });
  }
}

function nameOf(xcodeBuild: string | undefined): string {
  return `xcode-${xcodeBuild || "unknown"}-engine-${AGENT_DEVICE_VERSION.replaceAll(".", "-")}`;
}
