import { type AcquireRequest, type Lease, type RefusedOutcome, TETHER_MS } from "../contract/api.ts";
import { hasReason, SimhostError } from "../contract/errors.ts";
import { type AcquireOptions, acquire } from "./acquire.ts";
import type { HostApi } from "./host-api.ts";
import { keepAlive, keptAliveDuring } from "./keep-alive.ts";

export type TakeOptions = Omit<AcquireOptions, "throughBoot"> & {
  /** Called once for each warning about the lease, such as that maintenance is coming. */
  onNotice?: (notice: string) => void;
};

/** What a lease has on the caller's machine. `close` stops whatever `env` leads to. */
export type Attachment = { env: Record<string, string>; pageUrl?: string; close?: () => void };

export type Taking = {
  request: AcquireRequest & { lane: string };
  /** Nobody else can have a lease in the lane, because it was made up for this request. */
  ownsLane: boolean;
  /** A parent process holds the lane's lease, and will release it. */
  isNested?: boolean;
  attach: (lease: Lease) => Promise<Attachment>;
  /** Keeps the files that the environment names up to date. It is called after each renewal. */
  refresh?: () => Promise<unknown>;
};

export type Taken = { outcome: "acquired"; lease: Lease; device: Device } | RefusedOutcome;

/** A leased device. Its lease is renewed until you release it, and expires within a minute if this process dies. */
export class Device implements AsyncDisposable {
  readonly lease: Lease;
  /** The environment variables that a child process needs to drive the device. They include a token for this lease. */
  readonly env: Record<string, string>;
  /** The address of the device page in the console. It holds no secret. A seat's simulator has none. */
  readonly pageUrl: string | undefined;
  /** Aborts, with a `SimhostError` that says why, if the lease ends before you release it. */
  readonly lost: AbortSignal;
  /** False if the lane already had this lease when you asked. `release` then leaves the lease in place. */
  readonly isOursToRelease: boolean;
  readonly #host: HostApi;
  readonly #onNotice: TakeOptions["onNotice"];
  readonly #lost = new AbortController();
  readonly #released = new AbortController();
  #lastNotice = "";
  #ended: Lease | undefined;

  constructor(
    host: HostApi,
    lease: Lease,
    { env, pageUrl, close }: Attachment,
    { isNested, refresh, onNotice }: Pick<Taking, "isNested" | "refresh"> & TakeOptions,
  ) {
    this.lease = lease;
    this.env = env;
    this.pageUrl = pageUrl;
    this.lost = this.#lost.signal;
    this.#host = host;
    this.#onNotice = onNotice;
    this.isOursToRelease = lease.tethered && !isNested;
    for (const { signal } of [this.#lost, this.#released]) signal.addEventListener("abort", () => close?.());
    this.#tell(lease);
    const onRenewed = (renewed: Lease): void => {
      this.#tell(renewed);
      // The next renewal tries again.
      if (!this.#released.signal.aborted) refresh?.().catch(() => undefined);
    };
    void keepAlive(host, lease, this.#released.signal, onRenewed).then((problem) => {
      if (problem && !this.#released.signal.aborted) this.#lost.abort(SimhostError.from(problem));
    });
  }

  /**
   * Gives the device back, and returns the lease as it now stands. If the lease turns out to have been taken away
   * already, `lost` aborts. Calling it again is safe. The ended lease keeps your job's `exitCode`.
   */
  async release({ exitCode }: { exitCode?: number } = {}): Promise<Lease> {
    this.#released.abort();
    if (this.#ended) return this.#ended;
    const { id } = this.lease;
    const lease = await (this.isOursToRelease ? this.#host.release(id, exitCode) : this.#host.lease(id)).catch(
      (error: unknown) => {
        if (hasReason(error, "unauthorized", "authorization_revoked", "lease_not_found")) this.#lost.abort(error);
        throw error;
      },
    );
    if (lease.ended) this.#ended = lease;
    if (lease.ended && lease.ended.reason !== "released") this.#lost.abort(SimhostError.from(lease.ended));
    this.#tell(lease);
    return lease;
  }

  #tell({ notice }: Lease): void {
    if (!notice || this.#lastNotice.includes(notice)) return;
    this.#lastNotice = notice;
    this.#onNotice?.(notice);
  }

  /** Never fails: if the host cannot be reached, the lease expires by itself. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.release().catch(() => undefined);
  }
}

/** Waits for the boot. If it throws, as when `signal` aborts, any lease that it took is released or soon expires. */
export async function takeDevice(
  host: HostApi,
  { request, ownsLane, isNested, attach, refresh }: Taking,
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
    const { env, pageUrl, close } = await keptAliveDuring(host, lease, attach(lease));
    if (options.signal?.aborted) close?.();
    options.signal?.throwIfAborted();
    const attachment = { env: { ...env, SIMHOST_LEASE_ID: lease.id }, pageUrl, close };
    return {
      outcome: "acquired",
      lease,
      device: new Device(host, lease, attachment, { ...options, isNested, refresh }),
    };
  } catch (error) {
    // A lane that the caller named is not cancelled, since its lease may be another process's. Ours expires unrenewed.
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
