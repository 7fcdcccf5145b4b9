/**
 * The user's own `adb reverse`. Passed on to the emulator it would end on the host, so we answer it here: the device's
 * port becomes a reversed port, whose connections we hand to the user's adb server, as a real device would.
 */

import { randomInt } from "node:crypto";
import type { ClientHttp2Stream } from "node:http2";
import { adbText } from "../../android-tools/adb-text.ts";
import { clip, messageOf } from "../../contract/errors.ts";
import type { ReversedPort } from "../../contract/streams.ts";
import { readLines } from "../../system/net/lines.ts";
import { splice } from "../../system/net/splice.ts";
import { Part } from "../../system/part.ts";
import type { AdbTransport } from "./adb-transport.ts";
import type { Link } from "./link.ts";
import type { Relay } from "./relay.ts";

const OKAY = Buffer.from("OKAY");

type Mapping = { target: string; requests: ClientHttp2Stream };

/** `fixed` are the ports of `--reverse`, which adb cannot change. */
type Uses = { relay: Relay; transport: AdbTransport; fixed: ReversedPort[] };

export class AdbReverses extends Part<Uses> {
  readonly #mappings = new Map<number, Mapping>();

  /** What a device would answer to the service `reverse:COMMAND`. */
  answer(command: string): Promise<Buffer> {
    return this.#obey(command).catch((error: unknown) =>
      Buffer.concat([Buffer.from("FAIL"), adbText(clip(messageOf(error)))]),
    );
  }

  removeAll(): void {
    for (const port of this.#mappings.keys()) this.#remove(port);
  }

  async #obey(command: string): Promise<Buffer> {
    if (command === "list-forward") return adbText(this.#list());
    const [, noRebind, port, target] = /^forward:(norebind:)?tcp:(\d{1,5});(.+)$/.exec(command) ?? [];
    if (target) return this.#add(Number(port), target, noRebind === undefined);
    const [, removed] = /^killforward:tcp:(\d{1,5})$/.exec(command) ?? [];
    if (command === "killforward-all") this.removeAll();
    else if (!removed) throw new Error("simhost reverses only the device's TCP ports, such as tcp:8081");
    else if (!this.#remove(Number(removed)) && !this.#fixedTarget(Number(removed)))
      throw new Error(`listener 'tcp:${removed}' not found`);
    return OKAY;
  }

  #list(): string {
    const ports = [...this.uses.fixed.map(({ port }) => port), ...this.#mappings.keys()];
    return ports
      .map((port) => `simhost tcp:${port} ${this.#fixedTarget(port) ?? this.#mappings.get(port)?.target}\n`)
      .join("");
  }

  #fixedTarget(port: number): string | undefined {
    const fixed = this.uses.fixed.find((one) => one.port === port);
    return fixed && `tcp:${fixed.localPort}`;
  }

  async #add(asked: number, target: string, mayRebind: boolean): Promise<Buffer> {
    // Port 0 asks for any. These are below the ports that Android hands out by itself.
    const port = asked || randomInt(20_000, 32_000);
    const [fixed, known] = [this.#fixedTarget(port), this.#mappings.get(port)];
    if (fixed && fixed !== target) throw new Error(`tcp:${port} already leads to ${fixed}, by simhost's --reverse`);
    if (known && !mayRebind) throw new Error("cannot rebind existing socket");
    if (known) known.target = target;
    else if (!fixed) {
      const link = await this.uses.relay.link();
      const mapping = { target, requests: await link.request(`/reverse/${port}`) };
      this.#mappings.set(port, mapping);
      this.#serve(link, mapping)
        .catch(() => undefined)
        .finally(() => this.#mappings.get(port) === mapping && this.#remove(port));
    }
    return asked === 0 ? Buffer.concat([OKAY, adbText(String(port))]) : OKAY;
  }

  #remove(port: number): boolean {
    this.#mappings.get(port)?.requests.destroy();
    return this.#mappings.delete(port);
  }

  async #serve(link: Link, mapping: Mapping): Promise<void> {
    for await (const id of readLines(mapping.requests, 100)) void this.#connect(link, id, mapping.target);
  }

  async #connect(link: Link, id: string, target: string): Promise<void> {
    const local = await this.uses.transport.open(target);
    try {
      if (local) splice(local, await link.request(`/reversed/${id}`));
      else (await link.request(`/not-reversed/${id}`)).end().resume();
    } catch {
      local?.destroy();
    }
  }
}
