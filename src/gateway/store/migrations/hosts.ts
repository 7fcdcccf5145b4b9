export const HOSTS = [
  `CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)`,
  `CREATE TABLE hosts (
     id TEXT PRIMARY KEY,
     name TEXT NOT NULL,
     "credentialHash" TEXT,
     state TEXT NOT NULL,
     "isDraining" INTEGER NOT NULL,
     release TEXT NOT NULL,
     heard BIGINT NOT NULL,
     "lastPlacement" BIGINT NOT NULL,
     "tokensVersion" BIGINT NOT NULL DEFAULT 0,
     "createdAt" BIGINT NOT NULL
   )`,
  `CREATE UNIQUE INDEX one_host_per_name ON hosts (name) WHERE state <> 'removed'`,
  `CREATE TABLE invitations (hash TEXT PRIMARY KEY, "hostId" TEXT NOT NULL, "expiresAt" BIGINT NOT NULL)`,
  `CREATE TABLE leases (
     id TEXT PRIMARY KEY,
     "hostId" TEXT NOT NULL,
     "userId" TEXT NOT NULL,
     lane TEXT NOT NULL,
     label TEXT,
     "createdAt" BIGINT NOT NULL,
     "grantedAt" BIGINT,
     "endedAt" BIGINT,
     lease TEXT NOT NULL
   )`,
  `CREATE INDEX leases_by_lane ON leases ("userId", lane, "createdAt")`,
  `CREATE INDEX leases_by_age ON leases ("createdAt")`,
  `CREATE INDEX live_leases ON leases ("hostId") WHERE "endedAt" IS NULL`,
];
