import type { LinkProtocol } from "../../contract/link-protocol.ts";
import type { Input } from "../../contract/protocol.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Fleet } from "../hosts/fleet.ts";
import type { HostLink } from "../hosts/host-link.ts";
import type { CredentialRow } from "../store/tables.ts";
import type { Credentials } from "./credentials.ts";

const CALL_MS = 10_000;
const HOSTS_AT_ONCE = 64;
/** An admin command answers within this, however many hosts hang. */
const TELL_ALL_MS = 12_000;
/** Longer than a link takes from reading `forResume` to serving. */
const RESUME_MS = 120_000;

type Rotation = Input<LinkProtocol, "transferControl">;
type Change = { version: number; credentialId: string; rotation?: Rotation };

function changesIn(rows: CredentialRow[]): Change[] {
  const changes = rows.flatMap(({ credentialId, userId, role, successor, rotatedIn, endedIn }): Change[] => {
    const rotation = { userId, from: credentialId, to: successor ?? "", leavesLeases: role !== "user" || undefined };
    return [
      ...(rotatedIn === null ? [] : [{ version: rotatedIn, credentialId, rotation }]),
      ...(endedIn === null ? [] : [{ version: endedIn, credentialId }]),
    ];
  });
  return changes.sort((a, b) => a.version - b.version);
}

/**
 * Brings each revocation and rotation to the hosts, in order. Every replica tells all hosts that it has a link to, so
 * it does not matter which replica made the change, or whether that one lived to finish. Hosts ignore repeats.
 */
export class Fences extends Part<{ credentials: Credentials; fleet: Fleet; clock: Clock }> {
  /** The last change that each link is known to have, and the calls that are under way on it. */
  readonly #links = new WeakMap<HostLink, { version: number; telling?: Promise<void> }>();
  /** The versions that new links were given lately, oldest first, each with when it was last given. */
  readonly #resumed = new Map<number, number>();
  #known = { version: 0, changes: [] as Change[] };

  /** All that a host must apply before it serves the fleet. */
  async forResume(): Promise<Pick<Input<LinkProtocol, "resume">, "revoked" | "rotations">> {
    const { credentials, clock } = this.uses;
    await credentials.catchUp();
    for (const [version, at] of this.#resumed) if (clock.monotonic() - at > RESUME_MS) this.#resumed.delete(version);
    this.#resumed.set(credentials.version, clock.monotonic());
    const [revoked, rotations]: [string[], (Rotation & { after: number })[]] = [[], []];
    for (const { credentialId, rotation } of this.#changes())
      if (rotation) rotations.push({ ...rotation, after: revoked.length });
      else revoked.push(credentialId);
    return { revoked, rotations };
  }

  /** Returns the names of the hosts that are not known to have every change. */
  async tellAll(): Promise<string[]> {
    const { fleet, clock } = this.uses;
    const latest = this.#changes().at(-1)?.version ?? 0;
    const isBehind = (link: HostLink): boolean => this.#progressOf(link).version < latest;
    const waiting = fleet.all().flatMap(({ link }) => (link && isBehind(link) ? [link] : []));
    const work = async (): Promise<void> => {
      for (let link = waiting.pop(); link; link = waiting.pop()) await this.#tell(link).catch(() => undefined);
    };
    if (waiting.length > 0) {
      const told = new AbortController();
      void Promise.all(Array.from({ length: HOSTS_AT_ONCE }, work)).then(() => told.abort());
      await sleep(clock, TELL_ALL_MS, told.signal);
    }
    return fleet.all().flatMap(({ name, link }) => (link && !isBehind(link) ? [] : [name]));
  }

  #tell(link: HostLink): Promise<void> {
    const progress = this.#progressOf(link);
    const next = (): Change | undefined => this.#changes().find(({ version }) => version > progress.version);
    const tellEach = async (): Promise<void> => {
      for (let change = next(); change; change = next()) {
        const { credentialId, rotation } = change;
        if (rotation) await link.call("transferControl", rotation, { timeoutMs: CALL_MS });
        else await link.call("revokeCredential", { credentialId }, { timeoutMs: CALL_MS });
        progress.version = change.version;
      }
    };
    progress.telling ??= tellEach().finally(() => {
      progress.telling = undefined;
    });
    return progress.telling;
  }

  #progressOf(link: HostLink): { version: number; telling?: Promise<void> } {
    const progress = this.#links.get(link) ?? { version: this.#resumed.keys().next().value ?? 0 };
    this.#links.set(link, progress);
    return progress;
  }

  #changes(): Change[] {
    const { credentials } = this.uses;
    if (this.#known.version !== credentials.version)
      this.#known = { version: credentials.version, changes: changesIn(credentials.all()) };
    return this.#known.changes;
  }
}
