import { INSTALLS, requireForwarded } from "../../../agent-device/commands.ts";
import { requireOwnDevice } from "../../../agent-device/named-devices.ts";
import { laneOfCommand, namedLeaseId, shapeToOpen, stockSession } from "../../../agent-device/sessions.ts";
import { type Fields, type StockCommand, stockDevice, stockIdOf } from "../../../agent-device/wire.ts";
import type { AllocatorCaller } from "../../../contract/allocator-protocol.ts";
import { BOUNDED } from "../../../contract/daemon-protocol.ts";
import { isFleetUser } from "../../../contract/fleet.ts";
import { describeShape, type ShapeRequest } from "../../../contract/shape.ts";
import { Part } from "../../../system/part.ts";
import type { Uploads } from "../../files/uploads.ts";
import type { Acquisitions } from "../../leases/admission/acquisitions.ts";
import { notPlacedHere } from "../../leases/admission/closed-placements.ts";
import type { Ownership } from "../../leases/admission/ownership.ts";
import type { Leases } from "../../leases/leases.ts";
import type { Losses } from "../../leases/losses.ts";
import type { LeaseRecord } from "../../state/records.ts";
import { type Answer, type Call, success } from "./call.ts";
import { dataOf, type Forwarder, withWarnings } from "./forwarder.ts";
import type { StockLeases } from "./lease-calls.ts";
import type { StockUploads } from "./upload-calls.ts";

/** The client gives a command 90 seconds, and the command itself needs some of them. */
const BOOT_WAIT_MS = 80_000;

function tellOfBoot({ progress }: Call, shape: ShapeRequest): void {
  progress({ type: "command", status: "progress", message: `Getting ${describeShape(shape)}` });
}

type Uses = {
  uploads: Uploads;
  ownership: Ownership;
  acquisitions: Acquisitions;
  leases: Leases;
  losses: Losses;
  stockLeases: StockLeases;
  stockUploads: StockUploads;
  forwarder: Forwarder;
  allocator: AllocatorCaller;
};

/** The stock client's commands. The two listings are answered here; for the rest it finds or allocates the lane's lease. */
export class StockCommands extends Part<Uses> {
  async run(call: Call, request: StockCommand): Promise<Answer> {
    const { uploads, forwarder } = this.uses;
    if (request.command === "devices") return success({ devices: await this.#inventory(call, request) });
    if (request.command === "session_list") return success({ sessions: this.#sessionsOf(call) });
    requireForwarded(request.command);
    if (request.command === "close") return this.#close(call, request);
    // The boot may take a minute, in which the user's other uploads must not push this one out.
    using _inUse = INSTALLS.includes(request.command) ? uploads.use(request.meta.uploadedArtifactId) : undefined;
    const lease = await this.#leaseFor(call, request);
    requireOwnDevice(lease, request);
    return await forwarder.forward(call, lease, request);
  }

  /** The session's own device, and the unmanaged ones on offer. Managed identities are in no public inventory. */
  async #inventory({ principal }: Call, request: StockCommand): Promise<Fields[]> {
    const { leases, allocator } = this.uses;
    const isNamed = ({ id, lane }: LeaseRecord): boolean => id === namedLeaseId(request) || lane === request.session;
    const own = leases.liveOf(principal).filter(isNamed);
    const lendable = await allocator.call("lendable", {}, BOUNDED);
    return [
      ...own.map((lease) => stockDevice(stockIdOf(lease), lease.shape ?? lease.request)),
      ...lendable
        .filter(({ udid }) => !own.some((lease) => stockIdOf(lease) === udid))
        .map((shape) => stockDevice(shape.udid ?? "", shape)),
    ];
  }

  #sessionsOf({ principal }: Call): object[] {
    const own = this.uses.leases.liveOf(principal).filter(({ seat }) => !seat);
    return own.map((lease) =>
      stockSession(lease.lane, stockIdOf(lease), lease.shape ?? lease.request, lease.createdAt),
    );
  }

  async #leaseFor(call: Call, request: StockCommand): Promise<LeaseRecord> {
    const { ownership, acquisitions, stockLeases, stockUploads } = this.uses;
    const leaseId = namedLeaseId(request);
    if (leaseId !== undefined) return stockLeases.connected(call, leaseId);

    const lane = laneOfCommand(request);
    const existing = ownership.inLane(call.principal, lane);
    // A conflict is refused without waiting for the boot.
    if (existing) requireOwnDevice(existing, request);
    if (existing?.state === "active") return existing;
    if (existing) tellOfBoot(call, existing.request);
    if (existing) return stockLeases.leaseFrom(call, await acquisitions.outcomeOf(existing, BOOT_WAIT_MS, call.signal));

    const untold = ownership.takeUntoldEnd(call.principal, lane);
    if (untold) throw untold;
    if (isFleetUser(call.principal.userId)) throw notPlacedHere();
    const shape = shapeToOpen(request, lane);
    if (INSTALLS.includes(request.command)) stockUploads.namedIn(call, request.meta);
    tellOfBoot(call, shape);
    return stockLeases.acquire(call, { lane, shape }, BOOT_WAIT_MS);
  }

  /** Ends the session, and the lease too if the stock client allocated it. That holds even if the engine fails. */
  async #close(call: Call, request: StockCommand): Promise<Answer> {
    const { leases, losses, stockLeases, forwarder } = this.uses;
    const leaseId = namedLeaseId(request) ?? (await this.#leaseFor(call, request)).id;
    const lease = leases.liveOf(call.principal).find(({ id }) => id === leaseId);
    if (lease) requireOwnDevice(lease, request);
    const closed = await Promise.try(() =>
      forwarder.forward(call, stockLeases.connected(call, leaseId), request),
    ).catch((error: unknown) => (error instanceof Error ? error : new Error(String(error))));
    const data = { session: request.session, ...(closed instanceof Error ? {} : dataOf(closed)) };
    if (await stockLeases.releaseIfStock(call, leaseId)) {
      const released = success({ ...data, endedLeases: [{ leaseId, outcome: "released" }] });
      return withWarnings(call, released, lease ? losses.takeUntold(lease) : []);
    }
    if (closed instanceof Error) throw closed;
    return closed;
  }
}
