import type { AllocatorCaller, AttemptRequest } from "../../contract/allocator-protocol.ts";
import type { Attempt } from "../../contract/allocator-records.ts";
import type { Refusal } from "../../contract/refusals.ts";
import { releaseCommandOf } from "../../contract/seats.ts";
import { Part } from "../../system/part.ts";
import type { LeaseKind } from "../leases/kind.ts";
import type { LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { LocalProcesses } from "./local-processes.ts";

type Uses = { store: DaemonStore; allocator: AllocatorCaller; processes: LocalProcesses };

/** A seat's lease: one of the simulators that Xcode sees, which the seat drives with local tools. */
export class SeatKind extends Part<Uses> implements LeaseKind {
  readonly noEngine = {
    reason: "unsupported",
    message: "agent-device commands sent to the host cannot reach a seat's simulator.",
    hint: "Drive the simulator with tools on the host's machine, by its UDID.",
  };
  readonly endsInMaintenance = false;
  readonly passesSlotOn = false;
  readonly hints = {
    askAgain: "Ask again shortly.",
    laneInUse:
      "Use another --holder, or add --wait to wait for that run. If that process was killed, the lane is free once its command has ended.",
    afterEnd: "The simulator keeps its data. Ask again for a new lease.",
  };

  termsOf({ seat }: LeaseRecord): Pick<AttemptRequest, "seat"> {
    return { seat: seat && { exact: seat.exact, mayAdopt: seat.mayAdopt, avoid: seat.avoid } };
  }

  withAttempt(lease: LeaseRecord, { seat: choice, stalled }: Attempt): LeaseRecord {
    // The choice changes if its simulator does not boot, and nothing of the first may then be left.
    const blank = { requestedDeviceType: undefined, passedOver: undefined };
    return { ...lease, seat: lease.seat && { ...lease.seat, ...blank, ...choice }, stalled };
  }

  /** The simulator is created or booted only just after the seat's process and its credential have been checked. */
  async whileBooting(lease: LeaseRecord, isWanted: () => boolean): Promise<void> {
    const { store, allocator, processes } = this.uses;
    const seat = store.seats.get(lease.seat?.id ?? "");
    if (seat && (await processes.livenessOf(seat.processes)) === "live" && isWanted())
      await allocator.call("permit", { key: lease.id });
  }

  stalledRefusal({ stalled, tethered, seat }: LeaseRecord): Refusal | undefined {
    if (!stalled) return undefined;
    const releasing = releaseCommandOf({ seat: seat?.name, holder: seat?.holder });
    const hint = tethered
      ? "Run the command again."
      : `The seat keeps its slot for five minutes. Ask again to resume the boot, or run \`${releasing}\`.`;
    return { reason: "provisioning_failed", message: `The simulator did not boot: ${stalled}`, hint };
  }

  takeGrant(lease: LeaseRecord, record: (lease: LeaseRecord, isUsable: boolean) => void): void {
    record(lease, false);
  }

  async makeUsable(): Promise<void> {}

  async tearDown(): Promise<boolean> {
    return true;
  }

  noticeFor({ stalled, seat }: LeaseRecord): string | undefined {
    return stalled ? `Its boot failed: ${stalled}` : seat?.passedOver && `${seat.passedOver} This one takes its place.`;
  }

  noticeOfSlowRemoval(problem: string | undefined): string {
    return `The simulator is not shut down yet. It keeps its slot until the host has shut it down, or has found a process using it. ${problem ?? ""}`.trim();
  }
}
