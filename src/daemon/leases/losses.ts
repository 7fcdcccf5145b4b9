import { toProblem } from "../../contract/errors.ts";
import { type Clock, withDeadline } from "../../system/async/clock.ts";
import type { Log } from "../../system/fs/log.ts";
import { Part } from "../../system/part.ts";
import type { UntakenCapture } from "../devices/engines.ts";
import type { Artifacts, IncomingFile } from "../files/artifacts.ts";
import { engineIdOf, type LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";

/** A lease's notice has room for this many losses. Older ones give way. */
const MAX_NOTED = 10;
const KEEP_MS = 60_000;

type Uses = {
  store: DaemonStore;
  artifacts: Artifacts;
  noteNotice: (lease: LeaseRecord) => void;
  clock: Clock;
  log: Log;
};

/** Keeps the files that no client took, and puts what could not be kept in the lease's notice. */
export class Losses extends Part<Uses> {
  note(lease: LeaseRecord, text: string): void {
    const { store, noteNotice } = this.uses;
    const current = store.reread(lease);
    const losses = [...(current.losses ?? []), { text, isTold: false }].slice(-MAX_NOTED);
    noteNotice({ ...current, losses });
  }

  /** The losses that no command's reply has mentioned yet. They all stay in the lease's notice. */
  takeUntold(lease: LeaseRecord): string[] {
    const { store } = this.uses;
    const current = store.reread(lease);
    const { losses = [] } = current;
    const untold = losses.filter(({ isTold }) => !isTold).map(({ text }) => text);
    if (untold.length > 0)
      store.commit(() => store.leases.put({ ...current, losses: losses.map(({ text }) => ({ text, isTold: true })) }));
    return untold;
  }

  /** Keeps a recording or a trace whose engine is about to be replaced or removed. */
  async keepCapture(engineId: string, capture: UntakenCapture, signal: AbortSignal): Promise<void> {
    const lease = this.uses.store.leases.live().find((one) => engineIdOf(one) === engineId);
    if (!lease) return;
    const { name, files, problem } = capture;
    const why = lease.ended ? "its lease ended" : "the device's engine was restarted";
    const ids: string[] = [];
    try {
      for (const open of files) ids.push(await this.#keep(lease, await open(), signal));
    } catch (error) {
      signal.throwIfAborted();
      return this.#noteFailure(lease, `${ids.length > 0 ? "Part of " : ""}${name} was lost when ${why}.`, error);
    }
    const kept = `What there was of it is kept as ${ids.join(", ")}: fetch it with \`simhost artifacts download\`.`;
    if (ids.length === 0) this.note(lease, `${name} was lost when ${why}: ${problem ?? "the device wrote no file"}.`);
    else if (problem) this.note(lease, `${name} may be incomplete, because ${problem} when ${why}. ${kept}`);
    else this.note(lease, `${name} was stopped because ${why}. ${kept}`);
  }

  /** For a file that had no room, and that its client never fetched. Only a recording cannot be made again. */
  async keepUnfetched(lease: LeaseRecord, file: IncomingFile): Promise<void> {
    const missed = `Your client never fetched ${file.fileName}`;
    try {
      // A client need not want a log, and says so itself if it misses one.
      if (file.type === "diagnostics") return;
      if (!file.type.startsWith("screen-recording"))
        return this.note(lease, `${missed}, and the host had no room for a copy, so it was lost.`);
      const deadline = { ms: KEEP_MS, what: "Keeping it" };
      const id = await withDeadline(this.uses.clock, deadline, (signal) => this.#keep(lease, file, signal));
      this.note(lease, `${missed}, so it is kept as ${id}.`);
    } catch (error) {
      this.#noteFailure(lease, `${missed}, and it was lost.`, error);
    } finally {
      file.content.destroy();
    }
  }

  async #keep(lease: LeaseRecord, file: IncomingFile, signal: AbortSignal): Promise<string> {
    const maker = { userId: lease.ownerUserId, credentialId: lease.createdByCredentialId };
    try {
      return await this.uses.artifacts.keep({ maker, lease, room: "reserve" }, file, signal);
    } finally {
      file.content.destroy();
    }
  }

  #noteFailure(lease: LeaseRecord, what: string, error: unknown): void {
    this.uses.log.warn({ err: error, lease: lease.id }, "a file was lost");
    const { message, hint = "" } = toProblem(error);
    this.note(lease, `${what} ${message} ${hint}`.trim());
  }
}
