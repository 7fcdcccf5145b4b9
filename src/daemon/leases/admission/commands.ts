import { endOf } from "../../../contract/allocator-records.ts";
import type { Principal } from "../../../contract/api.ts";
import type { DeviceAccess } from "../../../contract/device.ts";
import { SimhostError } from "../../../contract/errors.ts";
import type { Platform } from "../../../contract/shape.ts";
import { type Clock, withDeadline } from "../../../system/async/clock.ts";
import { Part } from "../../../system/part.ts";
import type { Claims } from "../../devices/claims.ts";
import type { Horizon } from "../../devices/horizon.ts";
import type { Audit } from "../../state/audit.ts";
import type { LeaseRecord } from "../../state/records.ts";
import type { Activity } from "../activity.ts";
import type { CommandLogs } from "../command-logs.ts";
import type { Journal } from "../journal.ts";
import type { Ownership } from "./ownership.ts";

type Command<T> = {
  name: string;
  timeoutMs: number;
  signal: AbortSignal;
  /** One that only observes does not count as a use of the lease, or as one of its commands. */
  onlyObserves?: boolean;
  /** For work that returns its failures. */
  hasFailed?: (result: T) => boolean;
};

type Uses = {
  audit: Audit;
  claims: Claims;
  horizon: Horizon;
  activity: Activity;
  commandLogs: CommandLogs;
  journal: Journal;
  ownership: Ownership;
  onFinished: (platform: Platform, command: string, ms: number) => void;
  clock: Clock;
};

export function notReady({ id }: LeaseRecord): SimhostError {
  return new SimhostError("booting", `The device of lease ${id} is not ready.`, "Try again in a few seconds.");
}

/** Every device command is admitted here. */
export class Commands extends Part<Uses> {
  /** Runs a command, once the allocator has confirmed the lease past the command's deadline and teardown. */
  async run<T>(
    principal: Principal,
    leaseId: string,
    { name, timeoutMs, signal, onlyObserves, hasFailed }: Command<T>,
    work: (access: DeviceAccess, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const { audit, claims, horizon, activity, commandLogs, journal, ownership, onFinished, clock } = this.uses;
    let lease = ownership.admit(principal, leaseId, "command");
    if (lease.state === "active" && !horizon.covers(leaseId, timeoutMs)) {
      const attempt = await horizon.renew(lease);
      if (!attempt || attempt.endReason)
        journal.end(ownership.find(leaseId), (attempt && endOf(attempt)) ?? "allocation_lost");
      lease = ownership.admit(principal, leaseId, "command");
    }
    if (lease.state !== "active" || !horizon.covers(leaseId, timeoutMs)) throw notReady(lease);
    const access = claims.require(lease);

    audit.recordSoon(principal, `command ${name}`, leaseId);
    const [cancel, began] = [new AbortController(), clock.monotonic()];
    const end = activity.begin(leaseId, onlyObserves ? undefined : name, cancel);
    const abandon = (): void => cancel.abort(signal.reason);
    signal.addEventListener("abort", abandon);
    try {
      signal.throwIfAborted();
      const deadline = { ms: timeoutMs, what: name, signal: cancel.signal };
      const bounded = (): Promise<T> => withDeadline(clock, deadline, (limited) => work(access, limited));
      return await (onlyObserves ? bounded() : commandLogs.of(leaseId).track(name, bounded, hasFailed));
    } catch (error) {
      throw cancel.signal.aborted && !signal.aborted ? journal.tell(lease) : error;
    } finally {
      signal.removeEventListener("abort", abandon);
      end();
      onFinished(access.platform, name, clock.monotonic() - began);
    }
  }
}
