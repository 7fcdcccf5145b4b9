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
  /** How far the host's event log has been merged into the gateway's. */
  eventCursor: number | null;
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
  leases: LeaseRow;
  /** How far each host's events, artifacts and usage have been merged into the gateway's. */
  feeds: { name: string; hostId: string; cursor: string };
  /** `source` is the host or the user that gives way if it has the most events. */
  events: { seq: number; source: string; event: string };
  usage: UsageEntry & { source: string };
  full_times: { at: number; platform: string; ms: number };
}
