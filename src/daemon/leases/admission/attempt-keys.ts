import type { Principal, RefusedOutcome } from "../../../contract/api.ts";
import { type KeyedAttempt, keyConflict } from "../../../contract/attempt-keys.ts";
import { rejection } from "../../../contract/refusals.ts";
import type { Clock } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { LeaseRecord } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";

/** Makes a request safe to repeat: each key leads to the one answer that it got. */
export class AttemptKeys extends Part<{ store: DaemonStore; clock: Clock }> {
  /** The lease that the key's first request led to, or the answer itself. Undefined for a new key. */
  replay({ userId }: Principal, attempt: KeyedAttempt | undefined): LeaseRecord | RefusedOutcome | undefined {
    const { store } = this.uses;
    if (!attempt) return undefined;
    const id = `${userId}/${attempt.key}`;
    const known = store.attemptKeys.get(id);
    const lease = known && store.leases.get(known.leaseId);
    if (lease) return known.fingerprint === attempt.fingerprint ? lease : keyConflict(attempt);
    // The key's first request may have had a device, so treating it as new could take a second one.
    if (known ? store.leases.isSetAside(known.leaseId) : store.attemptKeys.isSetAside(id)) {
      const message = `The attempt key ${attempt.key} was used before, but the host cannot read its stored answer.`;
      return rejection({ reason: "key_unreadable", message, hint: "Ask again with a new key." });
    }
    const wait = store.waits.live().find((one) => one.ownerUserId === userId && one.attempt?.key === attempt.key);
    return wait && (wait.attempt?.fingerprint === attempt.fingerprint ? wait.refusal : keyConflict(attempt));
  }

  /** Call it inside the commit that writes the lease. */
  remember({ userId }: Principal, attempt: KeyedAttempt | undefined, leaseId: string): void {
    const { store, clock } = this.uses;
    if (!attempt) return;
    const { key, fingerprint } = attempt;
    store.attemptKeys.put({ id: `${userId}/${key}`, fingerprint, leaseId, finishedAt: clock.now() });
  }
}
