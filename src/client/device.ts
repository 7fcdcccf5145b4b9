import type { AcquireRequest, Lease, RefusedOutcome } from "../contract/api.ts";
import { TETHER_MS } from "../contract/api.ts";
import { SimhostError } from "../contract/errors.ts";
import type { AcquireOptions } from "./acquire.ts";
import { acquire } from "./acquire.ts";
import type { HostApi } from "./host-api.ts";
import { keepAlive } from "./keep-alive.ts";

export type TakeOptions = Omit<AcquireOptions, "throughBoot"> & {
  /** Hears a warning about the lease, such as of coming maintenance, once. */
  onNotice?: (notice: string) => void;
};

export type Taking = {
  request: AcquireRequest & { lane: string };
  /** Nobody else can have a lease in the lane, because it was made up for this request. */
  ownsLane: boolean;
  /** A parent process holds the lane's lease, and is the one to release it. */
  isNested?: boolean;
  environment: (lease: Lease) => Promise<Record<string, string>>;
};

export type Taken = { outcome: "acquired"; lease: Lease; device: Device } | RefusedOutcome;

/** A device that is yours alone. Its lease is renewed until it is released, and runs out within a minute if this process dies. */
export class Device implements AsyncDisposable {
  readonly lease: Lease;
  /** What a child process needs to drive the device. It holds your token. */
  readonly env: Record<string, string>;
  /** Aborts, with a `SimhostError` that says why, if the lease ends before you release it. */
  readonly lost: AbortSignal;
  /** False for a lease that the lane already held, which `release` leaves in place. */
  readonly isOursToRelease: boolean;
  readonly #host: HostApi;
  readonly #onNotice: TakeOptions["onNotice"];
  readonly #released = new AbortController();

  constructor(
    host: HostApi,
    lease: Lease,
    env: Record<string, string>,
    { isNested, onNotice }: Pick<Taking, "isNested"> & TakeOptions,
  ) {
    const lost = new AbortController();
    this.lease = lease;
    this.env = env;
    this.lost = lost.signal;
    this.#host = host;
    this.#onNotice = onNotice;
    this.isOursToRelease = lease.tethered && !isNested;
    void keepAlive(host, lease, this.#released.signal, onNotice).then((problem) => {
      if (problem && !this.#released.signal.aborted) lost.abort(SimhostError.from(problem));
    });
  }

  /** It is safe to repeat. */
  async release(): Promise<void> {
    this.#released.abort();
    const released = this.isOursToRelease ? await this.#host.release(this.lease.id) : undefined;
    if (released?.notice) this.#onNotice?.(released.notice);
  }

  /** A host that cannot be reached frees the device by itself, so that is no reason to fail. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.release().catch(() => undefined);
  }
}

/** Waits through the boot. If it throws, as it does when `signal` aborts, nothing stays held for long. */
export async function takeDevice(
  host: HostApi,
  { request, ownsLane, isNested, environment }: Taking,
  options: TakeOptions,
): Promise<Taken> {
  let lease: Lease | undefined;
  try {
    const outcome = await acquire(
      host,
      { ...request, tethered: !isNested, ttlMs: request.ttlMs ?? TETHER_MS },
      { ...options, throughBoot: true },
    );
    if (outcome.outcome === "waiting" || outcome.outcome === "rejected") return outcome;
    lease = outcome.lease;
    if (lease.ended) throw new SimhostError(lease.ended.reason, lease.ended.message, "Use a new key for a new device.");
    const env = { ...(await environment(lease)), SIMHOST_LEASE_ID: lease.id };
    options.signal?.throwIfAborted();
    return { outcome: "acquired", lease, device: new Device(host, lease, env, { ...options, isNested }) };
  } catch (error) {
    // A lane that the caller named may hold somebody's lease. If that lease is ours, its tether frees it.
    const giveBack =
      lease?.tethered && !isNested
        ? host.release(lease.id)
        : ownsLane && options.signal?.aborted
          ? host.cancel(request.lane)
          : undefined;
    await giveBack?.catch(() => undefined);
    throw error;
  }
}
