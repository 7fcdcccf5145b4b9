import type { Lease } from "../../contract/api.ts";
import type { HostReport, HostStatus } from "../../contract/link-protocol.ts";
import type { PlatformCatalog } from "../../contract/shape.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import { sha256 } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { HostRow } from "../store/tables.ts";
import type { HostLink } from "./host-link.ts";

const REPORT_WAIT_MS = 25_000;
const REPORT_MS = 2000;
const RETRY_MS = 500;
/** A host that always has news, or never waits for any, gets no more of this process than this pace allows. */
const PACE_MS = { least: 20, perKilobyte: 1 };
/** So that no request fans out to every host. */
export const ASKED_AT_ONCE = 8;

export type HostView = Pick<HostRow, "id" | "name" | "release"> & {
  isDraining: boolean;
  /** Unset while this replica cannot reach the host. */
  link?: HostLink;
  /** The last that was heard, which stays while the host is cut off. */
  status?: HostStatus;
  /** Hosts with equal catalogs share one array. */
  catalog: PlatformCatalog[];
};

type Heard = Pick<HostReport, "serial" | "digests">;

function paceOf(report: HostReport): number {
  return PACE_MS.least + (JSON.stringify(report).length / 1000) * PACE_MS.perKilobyte;
}

/** This replica's picture of the hosts that have joined. It may be stale, and only a host's answer counts. */
export class Fleet extends Part<{ clock: Clock; onError: (error: unknown, about: string) => void }> {
  readonly #hosts = new Map<string, HostView>();
  readonly #heard = new WeakMap<HostLink, Heard>();
  readonly #hostOfLease = new Map<string, HostView>();
  #recordedHosts: ReadonlyMap<string, string> = new Map();
  readonly #catalogs = new Map<string, WeakRef<PlatformCatalog[]>>();
  readonly #changed = new Set<HostView>();
  readonly #listeners = new Set<(host: HostView) => void>();

  all(): HostView[] {
    return [...this.#hosts.values()];
  }

  get(hostId: string): HostView | undefined {
    return this.#hosts.get(hostId);
  }

  /** Knows the live leases that hosts have reported, without the database. */
  hostOfLease(leaseId: string): HostView | undefined {
    return this.#hostOfLease.get(leaseId);
  }

  /** Takes the database's word on the host of each live lease, which counts for more than who has reported it first. */
  agreeOnLeases(hostIds: ReadonlyMap<string, string>): void {
    this.#recordedHosts = hostIds;
    for (const host of this.all().filter((one) => one.status?.leases.some(({ id }) => this.#isAnothers(id, one)))) {
      this.#setStatus(host, host.status);
      this.#tell(host);
    }
  }

  /** Hears of each report, each link that comes or goes, and each host that is drained, resumed or removed. */
  onChange(listener: (host: HostView) => void): void {
    this.#listeners.add(listener);
  }

  /** Takes the rows of all hosts that have joined. */
  agreeWith(rows: readonly Pick<HostRow, "id" | "name" | "release" | "isDraining">[]): void {
    const ids = new Set(rows.map(({ id }) => id));
    for (const host of this.all().filter(({ id }) => !ids.has(id))) {
      this.#hosts.delete(host.id);
      this.#setStatus(host, undefined);
      host.link = undefined;
      this.#tell(host);
    }
    for (const { id, name, release, isDraining } of rows) {
      const host = this.#hosts.get(id) ?? { id, name, release, isDraining: false, catalog: [] };
      const isNews = !this.#hosts.has(id) || host.isDraining !== Boolean(isDraining);
      this.#hosts.set(id, Object.assign(host, { release, isDraining: Boolean(isDraining) }));
      if (isNews) this.#tell(host);
    }
  }

  /** For a link on which `resume` has been answered. It replaces the host's earlier link, once it has reported. */
  async attach(host: HostView, link: HostLink, lastBeforeUse?: () => Promise<void>): Promise<void> {
    const first = await link.call("report", { waitMs: 0 });
    await lastBeforeUse?.();
    link.closed.throwIfAborted();
    if (this.get(host.id) !== host) return;
    host.link = link;
    link.closed.addEventListener("abort", () => {
      if (host.link !== link) return;
      host.link = undefined;
      this.#tell(host);
    });
    this.#apply(host, link, first);
    void this.#follow(host, link);
  }

  /** Call it after a request that may have changed the host, whose report may still be on its way. */
  markChanged(host: HostView): void {
    this.#changed.delete(host);
    this.#changed.add(host);
  }

  /** Asks the few hosts that were last changed through this replica, so that a user sees what they have just done. */
  async refreshChanged(): Promise<void> {
    const latest = [...this.#changed].reverse();
    this.#changed.clear();
    await this.refresh(latest);
  }

  /** Asks the first few of these hosts how they stand now. */
  async refresh(hosts: readonly HostView[]): Promise<void> {
    const few = hosts.filter(({ link }) => link).slice(0, ASKED_AT_ONCE);
    await Promise.allSettled(few.map((host) => host.link && this.#ask(host, host.link, 0)));
  }

  async #follow(host: HostView, link: HostLink): Promise<void> {
    const { clock, onError } = this.uses;
    while (host.link === link) {
      const askedAt = clock.monotonic();
      const pauseMs = await this.#ask(host, link, REPORT_WAIT_MS).then(
        (report) => askedAt + paceOf(report) - clock.monotonic(),
        (error: unknown) => {
          if (!link.closed.aborted) onError(error, `hearing from ${host.name}`);
          return RETRY_MS;
        },
      );
      if (pauseMs > 0) await sleep(clock, pauseMs, link.closed);
    }
  }

  async #ask(host: HostView, link: HostLink, waitMs: number): Promise<HostReport> {
    const known = this.#heard.get(link)?.digests;
    const report = await link.call("report", { known, waitMs }, { timeoutMs: waitMs + REPORT_MS });
    this.#apply(host, link, report);
    return report;
  }

  #apply(host: HostView, link: HostLink, { serial, digests, status, catalog }: HostReport): void {
    const before = this.#heard.get(link);
    if (host.link !== link || (before && serial < before.serial)) return;
    // A part that was left out matched what the call knew, which another report may have replaced since.
    const known = {
      status: status ? digests.status : (before?.digests.status ?? ""),
      catalog: catalog ? digests.catalog : (before?.digests.catalog ?? ""),
    };
    this.#heard.set(link, { serial, digests: known });
    if (catalog) host.catalog = this.#shared(catalog);
    if (status) this.#setStatus(host, status);
    if (status || catalog) this.#tell(host);
  }

  /** A host speaks only for itself, so a lease that another host has named stays that host's. */
  #setStatus(host: HostView, status: HostStatus | undefined): void {
    for (const { id } of host.status?.leases ?? []) this.#hostOfLease.delete(id);
    const leases = (status?.leases ?? [])
      .filter(({ id }) => !this.#hostOfLease.has(id) && !this.#isAnothers(id, host))
      .map((lease): Lease => ({ ...lease, host: host.name }));
    for (const { id } of leases) this.#hostOfLease.set(id, host);
    host.status = status && { ...status, leases };
  }

  #isAnothers(leaseId: string, { id }: HostView): boolean {
    return (this.#recordedHosts.get(leaseId) ?? id) !== id;
  }

  #shared(catalog: PlatformCatalog[]): PlatformCatalog[] {
    const digest = sha256(JSON.stringify(catalog));
    const known = this.#catalogs.get(digest)?.deref();
    if (known) return known;
    for (const [other, kept] of this.#catalogs) if (!kept.deref()) this.#catalogs.delete(other);
    this.#catalogs.set(digest, new WeakRef(catalog));
    return catalog;
  }

  #tell(host: HostView): void {
    for (const listener of this.#listeners) listener(host);
  }
}
