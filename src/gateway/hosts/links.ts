import type { WebSocket } from "ws";
import { SimhostError } from "../../contract/errors.ts";
import { WITHOUT_DATABASE_MS } from "../../contract/fleet.ts";
import { type LinkProtocol, linkProtocol } from "../../contract/link-protocol.ts";
import { type Hello, REMOVED_CLOSE_CODE } from "../../contract/link-wire.ts";
import type { Input } from "../../contract/protocol.ts";
import type { Loops } from "../../system/async/loops.ts";
import { Part } from "../../system/part.ts";
import type { Fleet, HostView } from "./fleet.ts";
import type { HostLink } from "./host-link.ts";
import type { Members } from "./members.ts";
import type { Roster } from "./roster.ts";
import { SocketLink } from "./socket-link.ts";

const LOOK_EVERY_MS = 1000;
/** One is in use. The others are being brought up, or are finishing their calls after an update. */
const LINKS_PER_HOST = 8;

type Missed = Input<LinkProtocol, "resume">;

export type LinksUses = {
  fleet: Fleet;
  members: Members;
  roster: Roster;
  replicaId: string;
  replicas: { list: () => { id: string; advertise?: string }[]; onChange: (listener: () => void) => void };
  /** The CA of the replicas' own certificates, as PEM. */
  ca?: string;
  /** What a host must apply before it serves the fleet: the tokens that have ended, and the lanes that it has lost. */
  tokenNews: {
    forResume: (hostId: string, link: HostLink) => Promise<Omit<Missed, "givenUp">>;
    noteResumed: (hostId: string, link: HostLink) => Promise<void>;
    tell: (link: HostLink) => Promise<void>;
  };
  lanes: {
    givenUpOn: (hostId: string) => Promise<Missed["givenUp"]>;
    noteResumed: (hostId: string, givenUp: Missed["givenUp"], highestClosedPlacement: number) => Promise<void>;
  };
  loops: Loops;
  onError: (error: unknown, about: string) => void;
};

/** The highest version that both speak. */
function agreedVersion({ versions: theirs, release }: Hello): number {
  const ours = linkProtocol.versions;
  const version = Math.min(ours.max, theirs.max);
  if (version >= Math.max(ours.min, theirs.min)) return version;
  throw new SimhostError(
    "version_skew",
    `The gateway speaks link protocol ${ours.min} to ${ours.max}, and this host (${release}) ${theirs.min} to ${theirs.max}.`,
    theirs.max < ours.min ? "Update this host with `simhost update`." : "Update the gateway first.",
  );
}

/** This replica's links: it admits each, brings its host up to date, and only then lets the fleet use it. */
export class Links extends Part<LinksUses> {
  /** By host, with those that are not attached yet and those that are finishing their calls. The newest is last. */
  readonly #open = new Map<string, Set<SocketLink>>();
  readonly #origins = new WeakMap<HostLink, string | undefined>();

  start(): void {
    const { fleet, roster, replicas, loops } = this.uses;
    fleet.onChange(({ id }) => {
      if (!fleet.get(id)) for (const link of this.#open.get(id) ?? []) link.drop(REMOVED_CLOSE_CODE);
    });
    replicas.onChange(() => {
      // A host that misses this has lost its link, and is told on the next.
      for (const { link } of fleet.all()) if (link) this.#introduce(link).catch(() => undefined);
    });
    // Other replicas cannot know that this one hears its hosts, and must be able to tell when their leases have ended.
    loops.every(LOOK_EVERY_MS, "closing links without the database", () => {
      if (roster.unraisedMs() > WITHOUT_DATABASE_MS) this.#dropAll();
    });
  }

  #dropAll(): void {
    for (const links of this.#open.values()) for (const link of links) link.drop();
  }

  /** Throws unless the host may have a link. */
  async admit(hello: Hello, credential: string): Promise<{ replicaId: string; version: number }> {
    const { members, roster, replicaId } = this.uses;
    await members.authenticate(hello.hostId, credential);
    const version = agreedVersion(hello);
    if (hello.linkedTo.includes(replicaId))
      throw new SimhostError("already_linked", "The host has a link to this replica.");
    this.#requireNoTwin(hello);
    await roster.noteRelease(hello.hostId, hello.release);
    return { replicaId, version };
  }

  /** Two copies of one home would each answer for the other's lanes, so the one that has a link keeps it. */
  #requireNoTwin({ hostId, origin }: Hello): void {
    const links = [...(this.#open.get(hostId) ?? [])];
    if (!origin || links.every((link) => link.closed.aborted || (this.#origins.get(link) ?? origin) === origin)) return;
    const name = this.uses.fleet.get(hostId)?.name;
    const twin = new SimhostError(
      "name_taken",
      `Another machine or home is linked as ${name}. If this home is a copy, delete its secrets/fleet.json and restart it.`,
      `Then join with a new invitation. \`simhost leave\` on the copy would remove ${name} from the fleet.`,
    );
    this.uses.onError(twin, `linking a copy of ${name}`);
    throw twin;
  }

  /** For the socket of a host that has been admitted. */
  take({ hostId, origin }: Hello, socket: WebSocket): void {
    const host = this.uses.fleet.get(hostId);
    if (!host) return void socket.on("error", () => undefined).terminate();
    const [link, links] = [new SocketLink(socket, host.name), this.#open.get(hostId) ?? new Set<SocketLink>()];
    this.#open.set(hostId, links.add(link));
    this.#origins.set(link, origin);
    for (const oldest of [...links].filter((one) => one !== host.link).slice(0, 1 - LINKS_PER_HOST)) oldest.drop();
    socket.once("close", () => links.delete(link) && links.size === 0 && this.#open.delete(hostId));
    this.#bringUp(host, link, links).catch((error: unknown) => {
      if (link.closed.aborted) return;
      this.uses.onError(error, `linking ${host.name}`);
      link.drop();
    });
  }

  async #bringUp(host: HostView, link: SocketLink, links: Set<SocketLink>): Promise<void> {
    const { fleet, roster, tokenNews, lanes } = this.uses;
    await roster.noteLink(host.id);
    const givenUp = await lanes.givenUpOn(host.id);
    const answer = await link.call("resume", { givenUp, ...(await tokenNews.forResume(host.id, link)) });
    await lanes.noteResumed(host.id, givenUp, answer.highestClosedPlacement);
    await tokenNews.noteResumed(host.id, link);
    // A token that was revoked meanwhile has found the host without a link.
    await fleet.attach(host, link, () => tokenNews.tell(link));
    for (const older of [...links].slice(0, Math.max(0, [...links].indexOf(link)))) older.retire();
    await this.#introduce(link);
  }

  #introduce(link: HostLink): Promise<unknown> {
    const { replicas, ca } = this.uses;
    return link.call("meet", { replicas: replicas.list().map(({ id, advertise: url }) => ({ id, url })), ca });
  }
}
