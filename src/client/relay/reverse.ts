/** The user's side of a reversed port. It dials only the port that the user named, and only on this machine. */

import { once } from "node:events";
import { connect, type LookupFunction, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import { messageOf } from "../../contract/errors.ts";
import type { ReversedPort } from "../../contract/streams.ts";
import { readLines } from "../../system/net/lines.ts";
import { splice } from "../../system/net/splice.ts";
import type { Link } from "./link.ts";
import type { Relay } from "./relay.ts";

/** Dev servers differ in which of the two they listen on. */
const bothLoopbacks: LookupFunction = (_host, _options, done) =>
  done(null, [
    { address: "127.0.0.1", family: 4 },
    { address: "::1", family: 6 },
  ]);

const HANG_UP_MS = 1000;

/** An app that only writes would not notice the end. Most close at once, and a flood of resets would end the stream. */
function hangUp(device: Duplex): void {
  const timer = setTimeout(() => device.destroy(), HANG_UP_MS).unref();
  device.once("close", () => clearTimeout(timer));
  device.end().resume();
}

export function reversePort(relay: Relay, { port, localPort }: ReversedPort): Promise<void> {
  let lastNotice = "";
  const sayOnce = (notice: string): void => {
    if (notice !== lastNotice) relay.notify(notice);
    lastNotice = notice;
  };

  async function dialLocal(): Promise<Socket | undefined> {
    const dialling = { host: "localhost", port: localPort, lookup: bothLoopbacks, autoSelectFamily: true };
    const local = connect({ ...dialling, allowHalfOpen: true, noDelay: true }).on("error", () => undefined);
    try {
      await once(local, "connect");
      return local;
    } catch {
      sayOnce(`the device asked for localhost:${port}, but nothing listens on port ${localPort} of this machine.`);
      return undefined;
    }
  }

  function join(local: Socket, device: Duplex): void {
    splice(local, device);
    lastNotice = "";
  }

  async function answer(link: Link, id: string): Promise<void> {
    const local = await dialLocal();
    if (!local) return void (await link.request(`/not-reversed/${id}`)).end().resume();
    try {
      join(local, await link.request(`/reversed/${id}`));
    } catch (error) {
      local.destroy();
      throw error;
    }
  }

  /** Saves the device a round trip for its next connection. A device that takes no such offer asks for each one. */
  async function offerAhead(link: Link): Promise<void> {
    const device = await link.request(`/reversed-ahead/${port}`).catch(() => undefined);
    if (!device) return;
    const local = await dialLocal();
    if (local) join(local, device);
    else hangUp(device);
    void offerAhead(link);
  }

  async function serve(link: Link, requests: AsyncIterable<Buffer>): Promise<void> {
    void offerAhead(link);
    for await (const id of readLines(requests, 100))
      answer(link, id).catch(
        (error: unknown) =>
          link.ended.aborted || sayOnce(`a connection to localhost:${port} failed. ${messageOf(error)}`),
      );
  }

  return relay.keep(`The reversed port ${port}`, async (link) => {
    serve(link, await link.request(`/reverse/${port}`)).catch(() => undefined);
  });
}
