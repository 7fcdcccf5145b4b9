import { rootCertificates } from "node:tls";
import { hasReason, type Problem, toProblem } from "../contract/errors.ts";
import { type LinkProtocol, linkProtocol } from "../contract/link-protocol.ts";
import { REMOVED_CLOSE_CODE } from "../contract/link-wire.ts";
import type { Input } from "../contract/protocol.ts";
import { Changes } from "../system/async/changes.ts";
import { backoffMs, sleep, systemClock } from "../system/async/clock.ts";
import { Part } from "../system/part.ts";
import { type Dialled, dial, type GatewayAddress } from "./dial.ts";
import { type LinkedHost, ServedLink } from "./served-link.ts";

const [FIRST_PAUSE_MS, LAST_PAUSE_MS] = [200, 10_000];
/** A link that ends sooner counts as a failed dial, so one that is dropped each time is not dialled in a tight loop. */
const STEADY_AFTER_MS = 10_000;
/** How long a host that makes way waits for its successor's links to replace its own. */
const REPLACED_WITHIN_MS = 15_000;
/** Stands for the shared address among the ids of replicas. */
const SHARED = "";

type Known = Input<LinkProtocol, "meet">;
type Open = { link: ServedLink; replicaId: string; isInUse: boolean; isSpent: boolean };

type Uses = {
  gateway: GatewayAddress;
  hostId: string;
  credential: string;
  release: string;
  origin?: string;
  /** Called for each link. */
  serve: () => LinkedHost;
  /** Called for anything that comes from a replica. `isAfterBreak` if there was no link just before. */
  onHeard?: (isAfterBreak: boolean) => void;
  onRemoved?: () => void;
  onError: (error: unknown, about: string) => void;
};

/** A host's links, one to each replica of its gateway. It knows nothing of the daemon. */
export class Uplinks extends Part<Uses> {
  /** Why the last dial failed, while there is no link. */
  problem: Problem | undefined;
  readonly #open = new Set<Open>();
  readonly #dialling = new Set<string>();
  /** By replica, or for the shared address, how many dials in a row have come to nothing. */
  readonly #failures = new Map<string, number>();
  readonly #stopped = new AbortController();
  readonly #changes = new Changes(systemClock);
  #known: Known = { replicas: [] };

  start(): void {
    this.#dialMissing();
  }

  /** How many replicas use a link to this host, of how many that it knows. */
  count(): { linked: number; replicas: number } {
    const linked = new Set(this.#live().flatMap(({ replicaId, isInUse }) => (isInUse ? replicaId : [])));
    return { linked: linked.size, replicas: linked.union(new Set(this.#known.replicas.map(({ id }) => id))).size };
  }

  /** False if no replica uses a link by then. */
  untilLinked(waitMs: number): Promise<boolean> {
    return this.#changes.until(() => this.count().linked > 0, waitMs, this.#stopped.signal);
  }

  ping(): void {
    this.#live()[0]?.link.ping();
  }

  /** Dials no more, and resolves once each link has been replaced and has answered its calls. */
  async makeWay(): Promise<void> {
    this.#stopped.abort();
    await this.#changes.until(() => this.#live().length === 0, REPLACED_WITHIN_MS);
    for (const { link } of this.#open) link.sayGoodbye();
    await Promise.all([...this.#open].map(({ link }) => link.closed));
  }

  stop(): void {
    this.#stopped.abort();
    for (const { link } of this.#open) link.drop();
  }

  #live(): Open[] {
    return [...this.#open].filter(({ isSpent }) => !isSpent);
  }

  /** Each missing replica at its own address, and the shared one for those that have none, or do not answer there. */
  #wanted(): Map<string, GatewayAddress> {
    const [{ gateway }, { replicas, ca }, live] = [this.uses, this.#known, this.#live()];
    const missing = replicas.filter(({ id }) => !live.some(({ replicaId }) => replicaId === id));
    // Behind a reverse proxy, a replica's own address shows another certificate than the shared one.
    const trusted = (): GatewayAddress["ca"] => (ca ? [ca, gateway.ca ?? rootCertificates].flat() : gateway.ca);
    const wanted = new Map<string, GatewayAddress>();
    for (const { id, url } of missing) if (url) wanted.set(id, { url, ca: trusted() });
    if (live.length === 0 || missing.some(({ id, url }) => !url || this.#failures.has(id))) wanted.set(SHARED, gateway);
    return this.#stopped.signal.aborted ? new Map() : wanted;
  }

  #dialMissing(): void {
    this.#changes.notify();
    for (const target of this.#wanted().keys()) {
      if (this.#dialling.has(target)) continue;
      this.#dialling.add(target);
      void this.#dialOnce(target).finally(() => {
        this.#dialling.delete(target);
        this.#dialMissing();
      });
    }
  }

  async #dialOnce(target: string): Promise<void> {
    const { hostId, credential, release, origin, onError } = this.uses;
    const failures = this.#failures.get(target) ?? 0;
    // The hosts of a replica that dies must not all come back at one instant.
    if (failures > 0)
      await sleep(
        systemClock,
        backoffMs(failures, FIRST_PAUSE_MS, LAST_PAUSE_MS) * (0.5 + Math.random() / 2),
        this.#stopped.signal,
      );
    const address = this.#wanted().get(target);
    if (!address) return;
    this.#failures.set(target, failures + 1);
    try {
      const linkedTo = this.#live().map(({ replicaId }) => replicaId);
      const dialled = await dial(address, credential, {
        hostId,
        release,
        origin,
        versions: linkProtocol.versions,
        linkedTo,
      });
      if (this.#stopped.signal.aborted) dialled.socket.terminate();
      else this.#serve(dialled, target);
    } catch (error) {
      if (hasReason(error, "host_removed")) return this.#endAsRemoved();
      // A load balancer may pick the same replica many times in a row, which is no reason to wait for longer.
      if (hasReason(error, "already_linked")) return void this.#failures.set(target, Math.min(failures + 1, 4));
      const problem = toProblem(error);
      if (target === SHARED ? problem.message !== this.problem?.message : failures <= 1)
        onError(error, "dialling the gateway");
      if (target === SHARED) this.problem = problem;
    }
  }

  #serve({ socket, replicaId }: Dialled, target: string): void {
    const { serve, onHeard, onError } = this.uses;
    const onMet = (known: Known): void => {
      [this.#known, this.problem, open.isInUse] = [known, undefined, true];
      for (const id of this.#failures.keys())
        if (id !== SHARED && !known.replicas.some((replica) => replica.id === id)) this.#failures.delete(id);
      this.#dialMissing();
    };
    onHeard?.(this.#open.size === 0);
    const link = new ServedLink(socket, { host: serve(), onMet, onHeard: (): void => onHeard?.(false), onError });
    const open: Open = { link, replicaId, isInUse: false, isSpent: false };
    const cancel = systemClock.after(STEADY_AFTER_MS, () => this.#failures.delete(target));
    this.#open.add(open);
    void link.spent.then(() => {
      cancel();
      open.isSpent = true;
      for (const next of [replicaId, SHARED]) this.#failures.set(next, this.#failures.get(next) ?? 1);
      this.#dialMissing();
    });
    void link.closed.then((code) => {
      this.#open.delete(open);
      if (code === REMOVED_CLOSE_CODE) this.#endAsRemoved();
    });
  }

  #endAsRemoved(): void {
    if (this.#stopped.signal.aborted) return;
    this.stop();
    this.uses.onRemoved?.();
  }
}
