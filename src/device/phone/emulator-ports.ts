import { join } from "node:path";
import { hasReason, SimhostError } from "../../contract/errors.ts";
import { sleep, systemClock } from "../../system/async/clock.ts";
import { Mutex } from "../../system/async/mutex.ts";
import { socketAddress } from "../../system/fs/short-path.ts";
import { Part } from "../../system/part.ts";
import { listenPrivately } from "../../system/rpc/server.ts";
import type { OpenPort } from "../streams/reversed-ports.ts";
import type { Emulator } from "./emulator.ts";
import { createListener } from "./listener.ts";

const CHECK_EVERY_MS = 2000;

/** An emulator's reversed ports. Each leads to a Unix socket, which no other emulator can reach as it could a port. */
export class EmulatorPorts extends Part<{ emulator: Emulator; dir: string }> {
  readonly #turns = new Mutex();
  /** What adb is to connect each of the device's ports to. */
  readonly #wanted = new Map<number, string>();
  #isKeeping = false;

  readonly open: OpenPort = async (port, dial, closed) => {
    const { emulator, dir } = this.uses;
    const file = join(dir, `port-${port}.sock`);
    closed.addEventListener("abort", () => {
      this.#inTurn(async () => this.#wanted.delete(port) && emulator.reverse(`killforward:tcp:${port}`)).catch(
        () => undefined,
      );
    });
    await this.#inTurn(async () => {
      closed.throwIfAborted();
      await listenPrivately(createListener(dial, closed), file);
      const target = `localfilesystem:${socketAddress(file)}`;
      this.#wanted.set(port, target);
      await this.#map(port, target).catch((error: unknown) => {
        if (!hasReason(error, "adb_refused")) throw error;
        const hint = "Choose a port above 1023 on which no app listens, as in `--reverse 8080:80`.";
        throw new SimhostError("port_taken", `The emulator cannot listen on port ${port}. ${error.message}`, hint);
      });
    });
    void this.#keep();
  };

  /** Resolves once every port that has closed is off the device. */
  settled(): Promise<void> {
    return this.#inTurn(async () => undefined);
  }

  /** The device forgets its reversed ports whenever it loses the adb server. */
  async #keep(): Promise<void> {
    if (this.#isKeeping) return;
    this.#isKeeping = true;
    while (this.#wanted.size > 0) {
      await sleep(systemClock, CHECK_EVERY_MS);
      await this.#inTurn(() => this.#restore()).catch(() => undefined);
    }
    this.#isKeeping = false;
  }

  async #restore(): Promise<void> {
    const listed = await this.uses.emulator.reverses();
    const lost = [...this.#wanted].filter(([port, target]) => !listed.includes(` tcp:${port} ${target}\n`));
    await Promise.allSettled(lost.map(([port, target]) => this.#map(port, target)));
  }

  #map(port: number, target: string): Promise<void> {
    return this.uses.emulator.reverse(`forward:tcp:${port};${Buffer.from(target).toString("latin1")}`);
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    return this.#turns.run("adb", undefined, work);
  }
}
