/** The gateway's tables. Both databases hold only text and numbers: a flag is 0 or 1, a time is milliseconds, a record is JSON. */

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
  createdAt: number;
  endedAt: number | null;
  lease: string;
};

export interface Tables {
  facts: { name: string; value: string };
  hosts: HostRow;
  leases: LeaseRow;
}
