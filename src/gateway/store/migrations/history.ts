export const HISTORY = [
  `CREATE TABLE feeds (name TEXT NOT NULL, "hostId" TEXT NOT NULL, cursor TEXT NOT NULL, PRIMARY KEY (name, "hostId"))`,
  `CREATE TABLE events (seq BIGINT PRIMARY KEY, source TEXT NOT NULL, event TEXT NOT NULL)`,
  `CREATE INDEX events_by_source ON events (source, seq)`,
  `CREATE INDEX leases_by_user ON leases ("userId", "createdAt")`,
  `CREATE INDEX leases_by_label ON leases (label, "createdAt")`,
  `CREATE INDEX leases_by_end ON leases ("endedAt")`,
  `CREATE TABLE usage (
     source TEXT NOT NULL,
     at BIGINT NOT NULL,
     "user" TEXT NOT NULL,
     platform TEXT NOT NULL,
     shape TEXT NOT NULL,
     leases DOUBLE PRECISION NOT NULL,
     "heldMs" DOUBLE PRECISION NOT NULL,
     "usedMs" DOUBLE PRECISION NOT NULL,
     "silentMs" DOUBLE PRECISION NOT NULL,
     "waitMs" DOUBLE PRECISION NOT NULL,
     refusals DOUBLE PRECISION NOT NULL,
     "longestWaitMs" DOUBLE PRECISION NOT NULL,
     PRIMARY KEY (source, at, "user", platform, shape)
   )`,
  `CREATE INDEX usage_by_time ON usage (at)`,
  `CREATE TABLE full_times (
     at BIGINT NOT NULL,
     platform TEXT NOT NULL,
     ms DOUBLE PRECISION NOT NULL,
     PRIMARY KEY (at, platform)
   )`,
];
