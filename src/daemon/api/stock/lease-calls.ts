import { allocationOf, withStartOver } from "../../../agent-device/sessions.ts";
import { type LeaseCall, refusalError, StockError, stockLease } from "../../../agent-device/wire.ts";
import type { Outcome } from "../../../contract/api.ts";
import { hasReason } from "../../../contract/errors.ts";
import { describeShape, type ShapeRequest } from "../../../contract/shape.ts";
import { Part } from "../../../system/part.ts";
import type { Acquisitions } from "../../leases/admission/acquisitions.ts";
import type { Ownership } from "../../leases/admission/ownership.ts";
import type { Leases } from "../../leases/leases.ts";
import type { LeaseRecord } from "../../state/records.ts";
import { type Answer, type Call, success } from "./call.ts";

/** The client gives up on an allocate after 330 seconds, and knows no `booting`. */
const ALLOCATE_WAIT_MS = 320_000;

type Uses = { ownership: Ownership; acquisitions: Acquisitions; leases: Leases };

/** The stock client's lease calls, answered from our own leases. */
export class StockLeases extends Part<Uses> {
  async allocate(call: Call, params: LeaseCall): Promise<Answer> {
    const asked = allocationOf(params);
    if ("leaseId" in asked)
      return success({ reused: true, lease: stockLease(this.connected(call, asked.leaseId), params) });
    const { lane, shape } = asked;
    const reused = this.uses.ownership.inLane(call.principal, lane) !== undefined;
    const lease = await this.acquire(call, { lane, shape, ttlMs: params.ttlMs }, ALLOCATE_WAIT_MS);
    return success({ reused, lease: stockLease(lease, params) });
  }

  heartbeat(call: Call, params: LeaseCall): Answer {
    const { ownership, leases } = this.uses;
    const { id, origin, tethered } = this.connected(call, params.leaseId ?? "");
    // A script that has outlived its killed `run` must not keep the device.
    const lease = tethered
      ? ownership.admit(call.principal, id, "heartbeat")
      : leases.renew(call.principal, id, origin === "stock" ? params.ttlMs : undefined);
    return success({ lease: stockLease(lease, params) });
  }

  async release(call: Call, params: LeaseCall): Promise<Answer> {
    return success({ released: await this.releaseIfStock(call, params.leaseId ?? "") });
  }

  async acquire(
    call: Call,
    asked: { lane: string; shape: ShapeRequest; ttlMs?: number },
    waitMs: number,
  ): Promise<LeaseRecord> {
    const request = { ...asked, origin: "stock" } as const;
    return this.leaseFrom(call, await this.uses.acquisitions.acquire(call.principal, request, waitMs, call.signal));
  }

  leaseFrom({ principal }: Call, outcome: Outcome): LeaseRecord {
    if (outcome.outcome === "acquired") return this.uses.ownership.requireLive(principal, outcome.lease.id);
    if (outcome.outcome !== "booting") throw refusalError(outcome);
    const { lease, retryAfterMs } = outcome;
    const hint = "Run the same command again. The device goes on booting for this session.";
    throw new StockError("booting", `${describeShape(lease.shape)} is still booting.`, hint, { retryAfterMs });
  }

  /** The lease that a saved connection names. */
  connected({ principal }: Call, leaseId: string): LeaseRecord {
    try {
      return this.uses.ownership.requireLive(principal, leaseId);
    } catch (error) {
      throw withStartOver(error);
    }
  }

  /** Returns whether the client is rid of the lease. A lease from anywhere else is not the client's to end. */
  async releaseIfStock({ principal }: Call, leaseId: string): Promise<boolean> {
    try {
      const { origin, ended } = this.uses.ownership.owned(principal, leaseId);
      if (origin !== "stock" && !ended) return false;
      await this.uses.leases.release(principal, leaseId);
    } catch (error) {
      if (!hasReason(error, "lease_not_found")) throw error;
    }
    return true;
  }
}
