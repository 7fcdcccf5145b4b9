import {
  type AcquireRequest,
  acquireRequestSchema,
  askedShapeSchema,
  type CatalogReply,
  type GroupOutcome,
  type GroupRequest,
  groupRequestSchema,
  type Lease,
  type LeaseQuery,
  leaseQuerySchema,
  type Outcome,
  type Plan,
  type RefusedOutcome,
  type SimulatorPlan,
} from "../contract/api.ts";
import { hasReason, SimhostError } from "../contract/errors.ts";
import { parseInput } from "../contract/parse.ts";
import {
  laneOfSeat,
  type SeatRef,
  type SimulatorRequest,
  seatRefSchema,
  simulatorRequestSchema,
} from "../contract/seats.ts";
import type { ShapeRequest } from "../contract/shape.ts";
import type { HostEvent, Status } from "../contract/status.ts";
import { type UsageQuery, type UsageReport, usageQuerySchema } from "../contract/usage.ts";
import { isTimeZone } from "../contract/web-preferences.ts";
import { sleep, systemClock } from "../system/async/clock.ts";
import { randomId } from "../system/ids.ts";
import { type AcquireOptions, acquire, causeOf, withLane } from "./acquire.ts";
import { attachLease, loadRelay } from "./attach.ts";
import { Connection, type ConnectOptions, type Job } from "./connection.ts";
import { type Attachment, Device, type Taken, type TakeOptions, type Taking, takeDevice } from "./device.ts";
import { acquireGroup, type Devices, type TakenGroup, takeGroup } from "./group.ts";
import { TRANSIENT } from "./host-api.ts";
import { keptAliveDuring } from "./keep-alive.ts";
import type { LocalHost } from "./local-host.ts";
import type { Login } from "./logins.ts";
import { narrowedTrustFile } from "./narrowed-trust.ts";
import { OwnSeatHost } from "./seat-host.ts";
import { type ToolOptions, type ToolRequest, toolRequestOf } from "./tool-options.ts";

const RECONNECT_MS = 500;

export type Connected = {
  lease: Lease;
  /** The same variables that `simhost run` gives its command. */
  env: Record<string, string>;
  /** Aborts at `close`, or with a `SimhostError` that says why when the lease ends. */
  closed: AbortSignal;
  close: () => void;
};

export type DeviceOptions = TakeOptions &
  ToolOptions &
  Pick<AcquireRequest, "lane" | "attemptKey" | "label" | "ttlMs" | "web" | "on">;

export type SimulatorWanted = Pick<ShapeRequest, "deviceType" | "osVersion" | "udid"> & { exact?: boolean };

export type SimulatorOptions = TakeOptions & Partial<SeatRef> & Pick<AcquireRequest, "label" | "ttlMs">;

/** The host gave no device. `outcome` names who holds the slots, or says what is wrong with the request. */
export class RefusedError extends SimhostError {
  override readonly name = "RefusedError";
  readonly outcome: RefusedOutcome;

  constructor(outcome: RefusedOutcome) {
    const hint = outcome.outcome === "waiting" ? "To wait, or to wait for longer, pass `waitMs`." : outcome.hint;
    super(outcome.reason, causeOf(outcome), hint);
    this.outcome = outcome;
  }
}

function deviceOrThrow(taken: Taken): Device {
  if (taken.outcome === "acquired") return taken.device;
  throw new RefusedError(taken);
}

function simulatorRequest({ exact = false, ...shape }: SimulatorWanted): SimulatorRequest {
  const typed = simulatorRequestSchema.extend({ shape: simulatorRequestSchema.shape.shape.strict() });
  return parseInput(typed, { shape: { platform: "ios", ...shape }, exact }, "request");
}

/** Whether this process runs under a `simulator run` that holds the lane. Waiting for that lane would never end. */
async function runsUnderLeaseOf(host: LocalHost, lane: string): Promise<boolean> {
  const leaseId = process.env.SIMHOST_LEASE_ID;
  const lease = leaseId ? await host.lease(leaseId).catch(() => undefined) : undefined;
  return lease?.state === "active" && lease.lane === lane;
}

/** A host, as one of its users sees it. Failures are `SimhostError`s. */
export class Simhost {
  readonly #connection: Connection;

  /** With no options it connects as the CLI does: with SIMHOST_URL, the last login, or as this machine's owner. */
  constructor(options: ConnectOptions | Connection = {}) {
    this.#connection = options instanceof Connection ? options : new Connection(options);
  }

  async status(): Promise<Status> {
    return (await this.#connection.host()).status();
  }

  async catalog(): Promise<CatalogReply> {
    return (await this.#connection.host()).catalog();
  }

  /** Says which model and OS version a request would get, without leasing a device. */
  async plan(shape: ShapeRequest): Promise<Plan> {
    return (await this.#connection.host()).plan(parseInput(askedShapeSchema, shape, "shape"));
  }

  /** Leases a clean, booted device, or throws a `RefusedError`. */
  async acquire(shape: ShapeRequest, options?: DeviceOptions): Promise<Device> {
    return deviceOrThrow(await this.tryAcquire(shape, options));
  }

  /** Like `acquire`, but returns a refusal instead of throwing it. A lost answer never leads to two leases. */
  async tryAcquire(
    shape: ShapeRequest,
    { lane, attemptKey, label, ttlMs, web, on, ...options }: DeviceOptions = {},
  ): Promise<Taken> {
    const connection = this.#connection;
    const request = withLane(
      parseInput(acquireRequestSchema, { shape, lane, attemptKey, label, ttlMs, web, on }, "request"),
      options.place,
    );
    const tools = toolRequestOf(options);
    const job = await connection.hostForJob(options);
    const { attach, refresh } = this.#equipping(job, tools, options);
    return takeDevice(job.host, { request, ownsLane: !lane && !attemptKey, attach, refresh }, options);
  }

  /** How a job's lease gets its variables and its relay, and how the files that those name are kept up to date. */
  #equipping(
    { host, tokenOf }: Job,
    tools: ToolRequest,
    { onNotice }: TakeOptions,
  ): Required<Pick<Taking, "attach" | "refresh">> {
    const connection = this.#connection;
    let login: Login | undefined;
    // If it fails, `attachLease` says so.
    loadRelay().catch(() => undefined);
    return {
      attach: async (lease): Promise<Attachment> =>
        attachLease(connection, lease, { ...tools, host, token: await tokenOf(lease), onNotice }),
      refresh: async (): Promise<unknown> => {
        login ??= await connection.httpsLogin();
        return narrowedTrustFile(connection.home, login, { asksAnew: true });
      },
    };
  }

  /** Leases all of these devices or none, or throws a `RefusedError`. `reverse` and `cdpPort` are for the first. */
  async acquireAll(shapes: ShapeRequest[], options?: DeviceOptions): Promise<Devices> {
    const taken = await this.tryAcquireAll(shapes, options);
    if (taken.outcome === "acquired") return taken.devices;
    throw new RefusedError(taken);
  }

  /** Like `acquireAll`, but returns a refusal instead of throwing it. */
  async tryAcquireAll(
    shapes: ShapeRequest[],
    { lane, attemptKey, label, ttlMs, web, on, ...options }: DeviceOptions = {},
  ): Promise<TakenGroup> {
    const connection = this.#connection;
    const asked = parseInput(groupRequestSchema, { shapes, lane, attemptKey, label, ttlMs, web, on }, "request");
    const [ofFirst, ofOthers] = [toolRequestOf(options), toolRequestOf({ adb: options.adb })];
    const deviceOf = async (lease: Lease, index: number): Promise<Device> => {
      const job = await connection.hostForJob(options);
      const { attach, refresh } = this.#equipping(job, index === 0 ? ofFirst : ofOthers, options);
      const attachment = await keptAliveDuring(job.host, lease, attach(lease));
      return new Device(job.host, lease, attachment, { ...options, refresh });
    };
    const taking = { request: withLane(asked, options.place), ownsLane: !lane && !attemptKey, deviceOf };
    return takeGroup(await connection.host(options), taking, options);
  }

  /** As `request`, for a group. */
  async requestAll(request: GroupRequest, options?: AcquireOptions): Promise<GroupOutcome> {
    return acquireGroup(
      await this.#connection.host(options),
      parseInput(groupRequestSchema, request, "request"),
      options,
    );
  }

  /** Connects this machine's tools to a lease that you already hold. It renews the lease once, and never releases it. */
  async connect(leaseId: string, options: ToolOptions & Pick<TakeOptions, "onNotice"> = {}): Promise<Connected> {
    const [connection, tools] = [this.#connection, toolRequestOf(options)];
    const { leaseToken: token, ...lease } = await (await connection.overHttps()).renewForToken(leaseId);
    const attaching = { ...tools, host: await connection.host(), token, onNotice: options.onNotice };
    const { env, relay, close } = await attachLease(connection, lease, attaching);
    // The stream is how the end of the lease is heard of.
    await relay
      .keep("The connection to the device", async () => undefined)
      .catch((error: unknown) => {
        close();
        throw error;
      });
    return { lease, env, closed: relay.closed, close };
  }

  /** Takes a lease that outlives this process, as `simhost acquire` does. Nothing renews or releases it for you. */
  async request(request: AcquireRequest, options?: AcquireOptions): Promise<Outcome> {
    return acquire(await this.#connection.host(options), parseInput(acquireRequestSchema, request, "request"), options);
  }

  /** The team's live leases. With `ended`, the newest that have had a device, whether or not they have ended. */
  async leases(query: LeaseQuery = {}): Promise<Lease[]> {
    return (await (await this.#connection.host()).leases(parseInput(leaseQuerySchema.strict(), query, "query"))).leases;
  }

  /** Who held devices, who waited, and when the host was full. Days and hours are this machine's by default. */
  async usage(query: UsageQuery = {}): Promise<UsageReport> {
    const asked = parseInput(usageQuerySchema.strict(), query, "query");
    const timeZone = asked.timeZone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
    // A TZ that names no zone leaves the choice to the host.
    return (await this.#connection.host()).usage({ ...asked, timeZone: isTimeZone(timeZone) ? timeZone : undefined });
  }

  async renew(leaseId: string, ttlMs?: number): Promise<Lease> {
    return (await this.#connection.host()).renew(leaseId, ttlMs);
  }

  async release(leaseId: string): Promise<Lease> {
    return (await this.#connection.host()).release(leaseId);
  }

  /** Ends the lane's lease, even if its device is still booting. */
  async cancel(lane: string): Promise<Lease> {
    return (await this.#connection.host()).cancel(lane);
  }

  async planSimulator(wanted: SimulatorWanted = {}): Promise<SimulatorPlan> {
    const { daemon, as } = await this.#connection.localHost();
    return daemon.call("planSimulator", { ...as, request: simulatorRequest(wanted) });
  }

  /** Leases a simulator that Xcode sees, and that keeps its earlier users' data. Works only on the host's machine. */
  async acquireSimulator(wanted?: SimulatorWanted, options?: SimulatorOptions): Promise<Device> {
    return deviceOrThrow(await this.tryAcquireSimulator(wanted, options));
  }

  /**
   * If `seat` does not exist yet, it is created, and lasts until every process that asked for it this way has exited.
   * Without a `seat`, each call gets a lease of its own.
   */
  async tryAcquireSimulator(
    wanted: SimulatorWanted = {},
    { seat, holder, label, ttlMs, ...options }: SimulatorOptions = {},
  ): Promise<Taken> {
    const { shape, exact } = simulatorRequest(wanted);
    const madeUp = { seat: process.env.SIMHOST_SEAT || `run-${process.pid}`, holder: holder ?? randomId("run") };
    const who = parseInput(seatRefSchema, seat === undefined ? madeUp : { seat, holder }, "seat");
    const local = await this.#connection.localHost(options);
    const attachTo = async ({ device }: Lease): Promise<Attachment> => ({
      env: {
        SIMHOST_SEAT: who.seat,
        ...(who.holder && { SIMHOST_HOLDER: who.holder }),
        SIMHOST_UDID: device?.id ?? "",
      },
    });
    const request = { shape, lane: laneOfSeat(who), label, ttlMs };
    const taking = {
      request,
      ownsLane: !seat && !holder,
      isNested: await runsUnderLeaseOf(local, request.lane),
      attach: attachTo,
    };
    return takeDevice(new OwnSeatHost(this.#connection.home, who, exact), taking, options);
  }

  /** Events after a sequence number, or from now, across restarts of the host, until `signal` aborts. */
  async *events({ after, signal }: { after?: number; signal?: AbortSignal } = {}): AsyncGenerator<HostEvent> {
    const done = new AbortController();
    const either = AbortSignal.any(signal ? [done.signal, signal] : [done.signal]);
    const host = await this.#connection.host();
    try {
      let cursor = after ?? (await host.status()).eventsAfter;
      while (!either.aborted) {
        try {
          for await (const event of host.events(cursor, either)) {
            cursor = event.seq;
            yield event;
          }
        } catch (error) {
          if (!hasReason(error, ...TRANSIENT)) throw error;
        }
        await sleep(systemClock, RECONNECT_MS, either);
      }
    } finally {
      done.abort();
    }
  }
}
