import type { AttemptRequest, GroupAttempt } from "../../contract/allocator-protocol.ts";
import type { Attempt } from "../../contract/allocator-records.ts";
import { SimhostError } from "../../contract/errors.ts";
import { shapeFingerprint } from "../../contract/shape.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Ledger } from "../state/ledger.ts";
import type { AllocatorStore } from "../state/store.ts";
import type { Admission } from "./admission.ts";

function fingerprintOf({ lane, shape, ttlMs, supersedes, seat }: AttemptRequest): string {
  return JSON.stringify([lane, shapeFingerprint(shape), ttlMs, supersedes, ...(seat ? [{ exact: seat.exact }] : [])]);
}

function keyConflict(key: string): SimhostError {
  return new SimhostError("key_conflict", `The attempt key ${key} was used for a different request.`, "Use a new key.");
}

type Uses = { store: AllocatorStore; ledger: Ledger; admission: Admission; clock: Clock };

/** Requests for devices: each is decided once, in one transaction, and every replay reads that decision. */
export class Attempts extends Part<Uses> {
  /** Returns once the request is admitted or refused. Provisioning goes on whatever the caller does. */
  async acquire(request: AttemptRequest): Promise<Attempt> {
    const { store, admission } = this.uses;
    const replayed = this.#replay(request);
    if (replayed) return replayed;
    const found = await admission.look(request);
    // The same key may have been decided or cancelled while we looked.
    const attempt = this.#replay(request) ?? store.commit(() => admission.decide(this.#begin(request), request, found));
    const isChecked = (): boolean => store.devices.get(attempt.deviceId ?? "")?.state !== "validating";
    if (!request.checkWaitMs || isChecked()) return attempt;
    await store.changes.until(isChecked, request.checkWaitMs);
    return this.lookup(request.key) ?? attempt;
  }

  async acquireGroup({ members, ahead }: GroupAttempt): Promise<Attempt[]> {
    const { store, admission } = this.uses;
    const isDecided = (): boolean => members.some((member) => this.#replay(member));
    const found = isDecided() ? [] : await admission.lookAtAll(members.map(({ shape }) => shape));
    // A member that is unknown although another is known was never admitted: that other was cancelled first.
    if (isDecided()) return members.map((member) => this.#replay(member) ?? this.release(member.key, member.lane));
    return store.commit(() => {
      const begun = members.map((member) => this.#begin(member));
      const refusal = admission.refusalFor({ lane: members[0]?.lane ?? "", ahead }, found);
      return begun.flatMap((attempt, index) => (found[index] ? admission.settle(attempt, found[index], refusal) : []));
    });
  }

  lookup(key: string): Attempt | null {
    const { store, ledger, clock } = this.uses;
    const attempt = store.attempts.get(key);
    if (!attempt || attempt.finishedAt !== undefined || attempt.expiresAt > clock.now()) return attempt ?? null;
    return store.commit(() => ledger.end(attempt, "expired"));
  }

  /** Never shortens a lease, and never revives one. */
  renew(key: string, ttlMs: number): Attempt | null {
    const { store, clock } = this.uses;
    const attempt = this.lookup(key);
    const expiresAt = clock.now() + ttlMs;
    if (!attempt || attempt.finishedAt !== undefined || expiresAt <= attempt.expiresAt) return attempt;
    return store.commit(() => store.attempts.put({ ...attempt, ttlMs, expiresAt }));
  }

  release(key: string, lane: string): Attempt {
    const { store, ledger, clock } = this.uses;
    // An unknown key is recorded as cancelled, since its request may still be on the way.
    const unseen: Attempt = { key, lane, generation: 0, state: "pending", devicesTried: 0, ttlMs: 0, expiresAt: 0 };
    // Only a finished attempt is ever set aside, so there is nothing to end, and its row must stay as it is.
    if (store.attempts.isSetAside(key)) return { ...unseen, state: "ended", finishedAt: clock.now() };
    const attempt = this.lookup(key) ?? unseen;
    if (attempt.lane !== lane) throw keyConflict(key);
    if (attempt.finishedAt !== undefined) return attempt;
    return store.commit(() => ledger.end(attempt, attempt.state === "granted" ? "released" : "cancelled"));
  }

  #replay(request: AttemptRequest): Attempt | undefined {
    const { attempts } = this.uses.store;
    const stored = attempts.get(request.key);
    if (!stored && attempts.isSetAside(request.key)) {
      const message = `The host cannot read its record of the attempt key ${request.key}.`;
      throw new SimhostError("key_unreadable", message, "Ask again with a new key.");
    }
    if (!stored) return undefined;
    const same = stored.fingerprint ? stored.fingerprint === fingerprintOf(request) : stored.lane === request.lane;
    if (!same) throw keyConflict(request.key);
    return this.lookup(request.key) ?? undefined;
  }

  #begin(request: AttemptRequest): Attempt {
    const { key, lane, ttlMs } = request;
    return {
      key,
      lane,
      generation: this.#vacateLane(request) + 1,
      fingerprint: fingerprintOf(request),
      state: "pending",
      devicesTried: 0,
      ttlMs,
      expiresAt: this.uses.clock.now() + ttlMs,
    };
  }

  /** Returns the lane's latest generation, having ended it if the request supersedes exactly that one. */
  #vacateLane({ lane, supersedes }: AttemptRequest): number {
    const { store, ledger, clock } = this.uses;
    const current = store.attempts.live().find((attempt) => attempt.lane === lane);
    const generation = current?.generation ?? store.latestGeneration(lane);
    if (supersedes !== undefined && supersedes !== generation) {
      const message = `The request replaces lease number ${supersedes} of its lane, but the latest is ${generation}.`;
      throw new SimhostError("stale_generation", message, "Ask again.");
    }
    if (current) {
      const expired = current.expiresAt <= clock.now();
      if (!expired && supersedes === undefined)
        throw new SimhostError(
          "lane_busy",
          "The lane already has a lease.",
          "Release that lease, or use another lane.",
        );
      ledger.end(current, expired ? "expired" : "superseded");
    }
    return generation;
  }
}
