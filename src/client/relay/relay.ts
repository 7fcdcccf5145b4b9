import { hasReason, messageOf, type SimhostError } from "../../contract/errors.ts";
import { sleep, systemClock } from "../../system/async/clock.ts";
import type { RemoteConnection } from "../host-address.ts";
import { TRANSIENT } from "../host-api.ts";
import { Link } from "./link.ts";

const REOPEN_EVERY_MS = 1000;
/** After these, a new stream may well work. Any other reason means that the lease, or the right to it, has gone. */
const ONLY_THE_STREAM = [...TRANSIENT, "stream_lapsed", "stream_broken", "port_taken"];

/** The user's end of a lease's streams. What it offers on the user's machine is in the other files of this folder. */
export class Relay {
  /** Aborts when the relay is closed, or with a `SimhostError` when the host has turned it away for good. */
  readonly closed: AbortSignal;
  readonly notify: (notice: string) => void;
  readonly #closing = new AbortController();
  readonly #host: RemoteConnection;
  readonly #leaseId: string;
  #link: Promise<Link> | undefined;

  constructor(host: RemoteConnection, leaseId: string, notify: (notice: string) => void) {
    this.#host = host;
    this.#leaseId = leaseId;
    this.notify = notify;
    this.closed = this.#closing.signal;
  }

  /** The stream, which is opened at its first use, and again if it has been lost. */
  async link(): Promise<Link> {
    this.closed.throwIfAborted();
    this.#link ??= this.#open();
    return this.#link;
  }

  /**
   * Runs `setUp` on the stream, and again on each stream that replaces a lost one. Only the first failure is thrown.
   * `what` names it for the user.
   */
  async keep(what: string, setUp: (link: Link) => Promise<unknown>): Promise<void> {
    const setUpOnce = async (): Promise<void> => {
      const link = await this.link();
      await setUp(link);
      link.ended.throwIfAborted();
      link.ended.addEventListener("abort", () => void restore());
    };
    const restore = async (): Promise<void> => {
      while (!this.closed.aborted) {
        try {
          await setUpOnce();
          return this.notify(`${what} works again. Connections that were open during the break were lost.`);
        } catch (error) {
          if (this.closed.aborted) return;
          if (!hasReason(error, ...ONLY_THE_STREAM)) return this.notify(`${what} no longer works. ${messageOf(error)}`);
          await sleep(systemClock, REOPEN_EVERY_MS, this.closed);
        }
      }
    };
    await setUpOnce();
  }

  close(why?: SimhostError): void {
    this.#closing.abort(why);
    this.#link?.then((link) => link.close()).catch(() => undefined);
  }

  async #open(): Promise<Link> {
    const onLost = (why: SimhostError): void => {
      this.#link = undefined;
      if (!ONLY_THE_STREAM.includes(why.reason)) this.close(why);
    };
    const link = await Link.open(this.#host, this.#leaseId).catch((error: SimhostError) => {
      onLost(error);
      throw error;
    });
    link.ended.addEventListener("abort", () => onLost(link.ended.reason));
    return link;
  }
}
