import type { LinkProtocol } from "../../contract/link-protocol.ts";
import type { Input } from "../../contract/protocol.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { Fleet } from "../hosts/fleet.ts";
import type { HostLink } from "../hosts/host-link.ts";
import type { GatewayDatabase } from "../store/database.ts";
import type { CredentialRow } from "../store/tables.ts";
import type { Credentials } from "./credentials.ts";

const CALL_MS = 10_000;
const HOSTS_AT_ONCE = 64;
/** An admin command answers within this, however many hosts hang. */
const TELL_ALL_MS = 12_000;

type Rotation = Input<LinkProtocol, "transferControl">;
type Missed = Pick<Input<LinkProtocol, "resume">, "revoked" | "rotations">;
type Progress = { version: number; telling?: Promise<void> };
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
export class TokenNews extends Part<{
  database: GatewayDatabase;
  credentials: Credentials;
  fleet: Fleet;
  clock: Clock;
}> {
  /** The last change that each link is known to have, and the calls that are under way on it. */
  #links = new WeakMap<HostLink, Progress>();
  #known = { version: 0, changes: [] as Change[] };

  /** What has changed since the host joined, or since it last answered `resume`. */
  async forResume(hostId: string, link: HostLink): Promise<Missed> {
    const { database, credentials } = this.uses;
    const host = await database.query((db) =>
      db.selectFrom("hosts").select("tokensVersion").where("id", "=", hostId).executeTakeFirst(),
    );
    await credentials.catchUp();
    const missed = this.#changes().filter(({ version }) => version > (host?.tokensVersion ?? 0));
    this.#links.set(link, { version: credentials.version });
    const [revoked, rotations]: [string[], (Rotation & { after: number })[]] = [[], []];
    for (const { credentialId, rotation } of missed)
      if (rotation) rotations.push({ ...rotation, after: revoked.length });
      else revoked.push(credentialId);
    return { revoked, rotations };
  }

  /** Call it once the host has answered `resume`. */
  async noteResumed(hostId: string, link: HostLink): Promise<void> {
    const { version: tokensVersion } = this.#progressOf(link);
    await this.uses.database.query((db) =>
      db
        .updateTable("hosts")
        .set({ tokensVersion })
        .where("id", "=", hostId)
        .where("tokensVersion", "<", tokensVersion)
        .execute(),
    );
  }

  /** Returns the names of the hosts that are not known to have every change. */
  async tellAll(): Promise<string[]> {
    const { fleet, clock } = this.uses;
    const latest = this.#changes().at(-1)?.version ?? 0;
    const isBehind = (link: HostLink): boolean => this.#progressOf(link).version < latest;
    const waiting = fleet.all().flatMap(({ link }) => (link && isBehind(link) ? [link] : []));
    const work = async (): Promise<void> => {
      for (let link = waiting.pop(); link; link = waiting.pop()) await this.tell(link).catch(() => undefined);
    };
    if (waiting.length > 0) {
      const told = new AbortController();
      void Promise.all(Array.from({ length: HOSTS_AT_ONCE }, work)).then(() => told.abort());
      await sleep(clock, TELL_ALL_MS, told.signal);
    }
    return fleet.all().flatMap(({ name, link }) => (link && !isBehind(link) ? [] : [name]));
  }

  /** Resolves once the host has every change that this replica knows. */
  tell(link: HostLink): Promise<void> {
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

  #progressOf(link: HostLink): Progress {
    const progress = this.#links.get(link) ?? { version: 0 };
    this.#links.set(link, progress);
    return progress;
  }

  #changes(): Change[] {
    const { credentials } = this.uses;
    // A database that was restored from a backup gives out its numbers again.
    if (credentials.version < this.#known.version) this.#links = new WeakMap();
    if (this.#known.version !== credentials.version)
      this.#known = { version: credentials.version, changes: changesIn(credentials.all()) };
    return this.#known.changes;
  }
}
