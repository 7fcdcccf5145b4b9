import type { AllocatorCaller } from "../../../contract/allocator-protocol.ts";
import type { Principal, RefusedOutcome } from "../../../contract/api.ts";
import type { ExternalDevice } from "../../../contract/device.ts";
import type { Refusal } from "../../../contract/refusals.ts";
import { ALLOCATOR_SILENT } from "../../../contract/refusals.ts";
import { Part } from "../../../system/part.ts";
import type { LeaseRecord, WaitRecord } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";
import type { Journal } from "../journal.ts";
import { demandLaneOf } from "./line.ts";
import type { Standings } from "./standings.ts";
import type { Waits } from "./waits.ts";

const PREVIEW_MS = 12_000;

type Uses = {
  store: DaemonStore;
  standings: Standings;
  waits: Waits;
  journal: Journal;
  allocator: AllocatorCaller;
  nameHolders: (devices: ExternalDevice[]) => Promise<ExternalDevice[]>;
};

/** A wait's later tries. One that would be refused again makes no lease and no attempt, and only rewrites the wait. */
export class Retries extends Part<Uses> {
  /** A ticket counts only for its own user and lane. Without one, a request joins a wait that is still asking in its lane. */
  waitFor({ userId, leaseId }: Principal, turn: boolean | string | undefined, lane?: string): WaitRecord | undefined {
    const { standings } = this.uses;
    if (!turn || leaseId) return undefined;
    const ticketed = turn === true ? undefined : standings.waitOf(turn);
    if (ticketed?.ownerUserId === userId && ticketed.lane === (lane ?? ticketed.lane)) return ticketed;
    const inLane = lane === undefined ? undefined : standings.waitIn({ ownerUserId: userId, lane });
    return inLane?.isLapsed ? undefined : inLane;
  }

  async preview(tried: LeaseRecord): Promise<Refusal | undefined> {
    const { standings, allocator, nameHolders } = this.uses;
    const place = standings.placeOf(tried);
    const request = { lane: demandLaneOf(place), shapes: place.shapes, ahead: standings.demandsBefore(tried) };
    const { refusal } = await allocator
      .call("preview", request, { timeoutMs: PREVIEW_MS })
      .catch((): { refusal: Refusal } => ({ refusal: ALLOCATOR_SILENT }));
    return refusal?.external ? { ...refusal, external: await nameHolders(refusal.external) } : refusal;
  }

  refuse(wait: WaitRecord, tried: LeaseRecord, refusal: Refusal, attempt: WaitRecord["attempt"]): RefusedOutcome {
    const { store, waits, journal } = this.uses;
    return store.commit(() => waits.noteRefusal(wait, tried, journal.outcomeOf(tried, refusal), attempt));
  }
}
