import type { AttemptRequest } from "../../contract/allocator-protocol.ts";
import type { Attempt } from "../../contract/allocator-records.ts";
import type { DeviceAccess } from "../../contract/device.ts";
import type { Problem } from "../../contract/errors.ts";
import type { Refusal } from "../../contract/refusals.ts";
import type { LeaseRecord } from "../state/records.ts";

/** All that differs between a managed lease and a seat's. The rest of this folder treats every lease alike. */
export interface LeaseKind {
  /** Why the lease takes no device commands. A lease without this has an engine. */
  readonly noEngine?: Problem;
  /** Whether maintenance refuses the lease's renewals, and then ends it. */
  readonly endsInMaintenance: boolean;
  /** Whether the lane's next lease takes over the slot, without the slot ever being free. */
  readonly passesSlotOn: boolean;
  readonly hints: {
    /** After a refusal that time will cure. */
    askAgain: string;
    /** When another `simhost run` is using the lane. */
    laneInUse: string;
    /** After the lease has ended. */
    afterEnd: string;
  };

  /** What the allocator must know beyond the shape. */
  termsOf(lease: LeaseRecord): Pick<AttemptRequest, "seat">;
  /** The lease with what only this kind learns from its attempt. */
  withAttempt(lease: LeaseRecord, attempt: Attempt): LeaseRecord;
  /** Called at each look at a device that is not ready yet. `isWanted` is to be asked again after every `await`. */
  whileBooting(lease: LeaseRecord, isWanted: () => boolean): Promise<void>;
  /** The answer for a lease whose boot has failed, but which keeps its slot so that the boot can be resumed. */
  stalledRefusal(lease: LeaseRecord): Refusal | undefined;
  /** Calls `record` once, for a device that has just been granted. Unless the lease `isUsable`, `makeUsable` follows. */
  takeGrant(lease: LeaseRecord, record: (lease: LeaseRecord, isUsable: boolean) => void): void;
  makeUsable(lease: LeaseRecord, access: DeviceAccess, signal: AbortSignal): Promise<void>;
  /** Returns true once nothing can drive the device any more. If it returns false, it sees to it that the lane is woken later. */
  tearDown(lease: LeaseRecord): Promise<boolean>;

  /** What the user of a live lease should know. */
  noticeFor(lease: LeaseRecord): string | undefined;
  /** What the user should know if a release returns while the device is still running. */
  noticeOfSlowRemoval(problem: string | undefined, lease: LeaseRecord): string | undefined;
}

export type KindOf = (lease: LeaseRecord) => LeaseKind;
