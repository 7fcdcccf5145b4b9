import type { Lease, RefusedOutcome } from "../../contract/api.ts";
import type { Problem } from "../../contract/errors.ts";
import { publicShape, type ShapeRequest } from "../../contract/shape.ts";
import { isoTime } from "../../contract/text.ts";
import { isWorthATurn, waitView } from "../../contract/turns.ts";
import { type Account, accountFor } from "../../contract/usage-sums.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Audit } from "../access/audit.ts";
import type { Events } from "../history/events.ts";
import type { Usage } from "../history/usage.ts";
import type { Transaction } from "../store/database.ts";
import type { Asked } from "./asked.ts";
import type { Barred } from "./choice/paper.ts";
import type { Survey } from "./choice/survey.ts";
import { forgetKey, putKey } from "./tables/attempt-keys.ts";
import type { WaitRecord } from "./turns/line.ts";
import type { Waits } from "./turns/waits.ts";

/** The host that ended such a request has told of it already, as a lease. */
const TOLD_BY_THE_HOST = ["provisioning_failed", "cancelled"];

type Uses = {
  survey: Survey;
  waits: Waits;
  events: Events;
  usage: Pick<Usage, "noteRefusal">;
  audit: Pick<Audit, "record">;
  clock: Clock;
  newId: NewId;
};

type Refused = {
  outcome: RefusedOutcome;
  wait: WaitRecord | undefined;
  /** The key is on no host, so its answer is the gateway's to keep. */
  isKeyFree: boolean;
  barred?: Barred;
};

/** A request that got no device, in the form of a lease, as events and `cancel` show it. */
export function leaseThatNeverWas(
  id: string,
  asked: { userId: string; lane: string; label?: string; shape: ShapeRequest; ttlMs?: number; tethered?: boolean },
  at: number,
  { reason, message, hint }: Problem,
): Lease {
  const { userId: ownerUserId, lane, label, shape, ttlMs = 0, tethered = false } = asked;
  const times = { createdAt: isoTime(at), lastActiveAt: isoTime(at), expiresAt: isoTime(at) };
  return {
    id,
    lane,
    ownerUserId,
    label,
    shape: publicShape(shape),
    state: "ended",
    ttlMs,
    tethered,
    ...times,
    ended: { reason, message, hint },
  };
}

/** Records the fleet's refusal of a request: under its key or in its wait, in the event log, the usage and the audit. */
export class Refusals extends Part<Uses> {
  accountOf({ principal, shapes, terms }: Asked): Account {
    const fit = this.uses.survey.fit({ shapes, on: terms.on });
    const [resolved] = "refusal" in fit ? [] : fit.shapes;
    return accountFor(
      principal.userId,
      shapes[0].platform,
      resolved?.udid === undefined ? resolved && publicShape(resolved) : undefined,
    );
  }

  /** Call it under the user's lock. Returns the answer. */
  async record(
    transaction: Transaction,
    asked: Asked,
    { outcome, wait, isKeyFree, barred }: Refused,
  ): Promise<RefusedOutcome> {
    const { waits, events, usage, audit, clock, newId } = this.uses;
    const [{ db }, { terms, lane, shapes }, { userId }] = [transaction, asked, asked.principal];
    const [attempt, account] = [isKeyFree ? asked.attempt : undefined, this.accountOf(asked)];
    const noted =
      terms.turn && isWorthATurn(outcome)
        ? await waits.noteRefusal(transaction, asked, wait, { outcome, account, attempt, barred })
        : undefined;
    const answer = noted?.outcome ?? outcome;
    // A wait keeps the answer to its latest try itself, so that it is one entry however often it asks.
    if (attempt && noted && wait) await forgetKey(db, userId, attempt.key);
    else if (attempt)
      await putKey(db, {
        userId,
        ...attempt,
        lane,
        hostId: null,
        number: 0,
        refusal: JSON.stringify(answer),
        createdAt: clock.now(),
      });
    if (wait && noted) return answer;
    if (wait) await waits.finish(transaction, wait);
    if (TOLD_BY_THE_HOST.includes(outcome.reason)) return answer;
    if (!wait) await usage.noteRefusal(transaction, account, outcome);
    const ended = { ...outcome, message: outcome.message ?? outcome.reason };
    const lease = leaseThatNeverWas(newId("lease"), { ...terms, userId, lane, shape: shapes[0] }, clock.now(), ended);
    await audit.record(asked.principal, "acquire refused", lease.id, db);
    await events.announce(transaction, {
      type: "lease.refused",
      lease,
      wait: noted && waitView(noted.wait),
      reason: outcome.reason,
    });
    return answer;
  }
}
