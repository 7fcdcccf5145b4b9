/** The gateway's tables. Both databases hold only text and numbers: a flag is 0 or 1, a time is milliseconds, a record is JSON. */

import type { UsageEntry } from "../../contract/usage-sums.ts";

export type CredentialRow = {
  credentialId: string;
  userId: string;
  tokenHash: string;
  role: string;
  state: "active" | "retired" | "revoked" | "expired";
  createdAt: number;
  expiresAt: number | null;
  lastUsedAt: number | null;
  isWarned: number;
  /** The credential that a rotation put in this one's place. */
  successor: string | null;
  /** Each change takes the next number of the whole table, so a replica reads only what it has not seen. */
  version: number;
  /** The numbers of the changes that hosts must apply, in this order. */
  rotatedIn: number | null;
  endedIn: number | null;
};

/** A sign-in code, a browser's session, or a live view's ticket. */
export type BrowserSecretRow = {
  secretHash: string;
  kind: "code" | "session" | "ticket";
  /** The credential of a code or a session, and the user of a ticket. */
  holder: string;
  expiresAt: number;
  /** What a ticket opens. */
  opens: string | null;
};

export type ReplicaRow = {
  id: string;
  advertise: string | null;
  /** Goes up for as long as the replica runs. */
  beat: number;
  /** The last change of a credential that the replica has applied. */
  tokensVersion: number;
};

export type HostRow = {
  id: string;
  name: string;
  /** Null until the host has joined, and once it is removed. */
  credentialHash: string | null;
  state: "invited" | "joined" | "removed";
  isDraining: number;
  release: string;
  /** Goes up for as long as any replica has a link to the host. Others time its standing still on their own clocks. */
  heard: number;
  /** The number of the latest placement on this host. */
  lastPlacement: number;
  /** The host has applied every change of a credential up to this one, or joined after it. */
  tokensVersion: number;
  createdAt: number;
};

/** Every lease that any host of the fleet has granted, as last heard of. */
export type LeaseRow = {
  id: string;
  hostId: string;
  userId: string;
  lane: string;
  /** In lower case. */
  label: string | null;
  /** The times are when the gateway heard of each, so that no two hosts' clocks are compared. */
  createdAt: number;
  grantedAt: number | null;
  endedAt: number | null;
  lease: string;
};

/** The one host on which a lane may have a lease. A group has a row for its own lane and for each member's, all of one number. */
export type PlacementRow = {
  userId: string;
  lane: string;
  hostId: string;
  number: number;
  /** The lane of the request that was placed, which for a member is its group's. */
  askedLane: string;
  /** How many leases the row counts as. A group's own lane counts as none. */
  weight: number;
  /** The longest idle limit that the lease may have, and the longest for which a command may suspend that. */
  ttlMs: number;
  commandMs: number;
  /** More than one request has been given the number. */
  isShared: number;
};

/** Why a lane's last lease was taken from it. With a `hostId`, that host knows whether the user has been told since. */
export type UntoldEndRow = {
  userId: string;
  lane: string;
  hostId: string | null;
  number: number;
  problem: string;
  createdAt: number;
};

/** A key has either the placement under which it was sent to a host, or the refusal that it got. */
export type AttemptKeyRow = {
  userId: string;
  key: string;
  fingerprint: string;
  lane: string;
  hostId: string | null;
  number: number;
  refusal: string | null;
  createdAt: number;
};

/** A wait for a turn, until it ends. Its id is its ticket, and `key` and `refusal` are those of its latest try. */
export type WaitRow = {
  id: string;
  userId: string;
  lane: string;
  arrival: number;
  rank: number;
  timesPassed: number;
  isLapsed: number;
  /** Goes up with each try. Each replica times its standing still on its own clock. */
  asks: number;
  calledAtAsk: number;
  latestTry: string;
  key: string | null;
  fingerprint: string | null;
  refusal: string;
};

/** The index of what hosts keep. `edition` is that of the host's changes which last named the artifact. */
export type ArtifactRow = {
  id: string;
  hostId: string;
  edition: string;
  userId: string;
  /** The user's name as people may type it. */
  userKey: string;
  leaseId: string;
  type: string;
  isPrivate: number;
  createdAt: number;
  artifact: string;
};

export type DeliveryRow = {
  id: string;
  type: string;
  url: string;
  body: string;
  /** A replica takes a try by raising `tries`, and it is `sending` until the outcome is recorded. */
  state: "pending" | "sending" | "delivered" | "failed";
  tries: number;
  problem: string | null;
  createdAt: number;
};

export interface Tables {
  audit: {
    at: number;
    serial: number;
    userId: string;
    actedByCredentialId: string | null;
    action: string;
    subject: string;
  };
  browser_secrets: BrowserSecretRow;
  credentials: CredentialRow;
  replicas: ReplicaRow;
  migrations: { name: string };
  facts: { name: string; value: string };
  hosts: HostRow;
  /** One that was used stays, so that its host can ask again if the answer was lost. */
  invitations: { hash: string; hostId: string; expiresAt: number };
  leases: LeaseRow;
  placements: PlacementRow;
  /** Placements that were taken from a host while it was cut off, until it has heard. */
  given_up: Pick<PlacementRow, "hostId" | "number" | "userId" | "lane">;
  untold_ends: UntoldEndRow;
  attempt_keys: AttemptKeyRow;
  waits: WaitRow;
  /** How far each host's events, artifacts and usage have been merged into the gateway's. */
  feeds: { name: string; hostId: string; cursor: string };
  /** `source` is the host or the user that gives way if it has the most events. */
  events: { seq: number; source: string; event: string };
  usage: UsageEntry & { source: string };
  full_times: { at: number; platform: string; ms: number };
  artifacts: ArtifactRow;
  uploads: { id: string; hostId: string; userId: string; sha256: string | null; usedAt: number };
  /** The hosts that are known to be cut off, each with the value at which its `heard` stood still. */
  outages: { hostId: string; heard: number };
  deliveries: DeliveryRow;
}
