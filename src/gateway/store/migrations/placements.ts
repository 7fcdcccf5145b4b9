export const PLACEMENTS = [
  `CREATE TABLE placements (
     "userId" TEXT NOT NULL,
     lane TEXT NOT NULL,
     "hostId" TEXT NOT NULL,
     number BIGINT NOT NULL,
     "askedLane" TEXT NOT NULL,
     weight INTEGER NOT NULL,
     "ttlMs" BIGINT NOT NULL,
     "commandMs" BIGINT NOT NULL,
     "isShared" INTEGER NOT NULL,
     PRIMARY KEY ("userId", lane)
   )`,
  `CREATE INDEX placements_by_host ON placements ("hostId", number)`,
  `CREATE TABLE given_up (
     "hostId" TEXT NOT NULL,
     number BIGINT NOT NULL,
     "userId" TEXT NOT NULL,
     lane TEXT NOT NULL,
     PRIMARY KEY ("hostId", number, lane)
   )`,
  `CREATE TABLE untold_ends (
     "userId" TEXT NOT NULL,
     lane TEXT NOT NULL,
     "hostId" TEXT,
     number BIGINT NOT NULL,
     problem TEXT NOT NULL,
     "createdAt" BIGINT NOT NULL,
     PRIMARY KEY ("userId", lane)
   )`,
  `CREATE TABLE attempt_keys (
     "userId" TEXT NOT NULL,
     key TEXT NOT NULL,
     fingerprint TEXT NOT NULL,
     lane TEXT NOT NULL,
     "hostId" TEXT,
     number BIGINT NOT NULL,
     refusal TEXT,
     "createdAt" BIGINT NOT NULL,
     PRIMARY KEY ("userId", key)
   )`,
  `CREATE TABLE waits (
     id TEXT PRIMARY KEY,
     "userId" TEXT NOT NULL,
     lane TEXT NOT NULL,
     arrival BIGINT NOT NULL,
     rank BIGINT NOT NULL,
     "timesPassed" INTEGER NOT NULL,
     "isLapsed" INTEGER NOT NULL,
     asks BIGINT NOT NULL,
     "calledAtAsk" BIGINT NOT NULL,
     "latestTry" TEXT NOT NULL,
     key TEXT,
     fingerprint TEXT,
     refusal TEXT NOT NULL
   )`,
  `CREATE UNIQUE INDEX one_wait_per_lane ON waits ("userId", lane)`,
  `CREATE INDEX waits_by_arrival ON waits ("isLapsed", arrival)`,
];
