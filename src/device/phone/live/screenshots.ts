import { readFile, rm } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { pictureIn } from "../../../android-tools/screencap.ts";
import { messageOf, type Problem, SimhostError } from "../../../contract/errors.ts";
import { Changes } from "../../../system/async/changes.ts";
import { sleep, systemClock, withDeadline } from "../../../system/async/clock.ts";
import { runTool, saidBy } from "../../../system/process/exec.ts";
import type { Audience, Camera, Size } from "../../live/source.ts";
import type { Emulator } from "../emulator.ts";

/** docs/api.md states the rate. */
const EVERY_MS = 100;
const RETRY_MS = 1000;
const TAKE_MS = 10_000;

const UNAVAILABLE: Problem = {
  reason: "screen_unavailable",
  message: "The host could not take a picture of the device's screen.",
  hint: "It keeps trying.",
};

type Take = (signal: AbortSignal) => Promise<Buffer>;

/** Straight from the adb server, so no process starts for a picture. */
export function emulatorScreen(emulator: Emulator): Take {
  return async (signal) => buffer(await emulator.open("exec:screencap -p", signal));
}

export function simulatorScreen({ id, deviceSet }: { id: string; deviceSet: string }, file: string): Take {
  return async (signal) => {
    const args = ["simctl", "--set", deviceSet, "io", id, "screenshot", file];
    const result = await runTool("xcrun", args, { timeoutMs: TAKE_MS, signal });
    if (result.exitCode !== 0) throw new Error(saidBy(result));
    return readFile(file).finally(() => rm(file, { force: true }));
  };
}

/** One screenshot after another. It needs no tool that the drivers do not use already. */
export class Screenshots implements Camera {
  readonly mediaType = "image/png";
  readonly #take: Take;
  readonly #changes = new Changes(systemClock);
  #size: Size | undefined;

  constructor(take: Take) {
    this.#take = take;
  }

  capture(audience: Audience, signal: AbortSignal): void {
    this.#size = undefined;
    void this.#repeat(audience, signal);
  }

  /** Of the latest picture, in pixels. */
  async size(signal: AbortSignal): Promise<Size> {
    await this.#changes.until(() => this.#size !== undefined, TAKE_MS, signal);
    if (!this.#size) throw SimhostError.from(UNAVAILABLE);
    return this.#size;
  }

  async #repeat(audience: Audience, signal: AbortSignal): Promise<void> {
    let last: Buffer | "failed" | undefined;
    while (!signal.aborted) {
      const began = performance.now();
      try {
        const picture = await this.#picture(signal);
        if (!(last instanceof Buffer && picture.equals(last))) audience.show(picture);
        last = picture;
        await sleep(systemClock, Math.max(0, began + EVERY_MS - performance.now()), signal);
      } catch (error) {
        if (last !== "failed" && !signal.aborted) console.error(`a screenshot failed: ${messageOf(error)}`);
        last = "failed";
        audience.showProblem(UNAVAILABLE);
        await sleep(systemClock, RETRY_MS, signal);
      }
    }
  }

  async #picture(signal: AbortSignal): Promise<Buffer> {
    const output = await withDeadline(systemClock, { ms: TAKE_MS, what: "The screenshot", signal }, this.#take);
    const picture = pictureIn(output);
    this.#size = { width: picture.readUInt32BE(16), height: picture.readUInt32BE(20) };
    this.#changes.notify();
    return picture;
  }
}
