export const FILES = [
  `CREATE TABLE artifacts (
     id TEXT PRIMARY KEY,
     "hostId" TEXT NOT NULL,
     edition TEXT NOT NULL,
     "userId" TEXT NOT NULL,
     "userKey" TEXT NOT NULL,
     "leaseId" TEXT NOT NULL,
     type TEXT NOT NULL,
     "isPrivate" INTEGER NOT NULL,
     "createdAt" BIGINT NOT NULL,
     artifact TEXT NOT NULL
   )`,
  `CREATE INDEX artifacts_by_age ON artifacts ("createdAt", id)`,
  `CREATE INDEX artifacts_by_host ON artifacts ("hostId", edition)`,
  `CREATE INDEX artifacts_by_lease ON artifacts ("leaseId")`,
  `CREATE INDEX artifacts_by_user ON artifacts ("userKey", "createdAt")`,
  `CREATE TABLE uploads (
     id TEXT PRIMARY KEY,
     "hostId" TEXT NOT NULL,
     "userId" TEXT NOT NULL,
     sha256 TEXT,
     "usedAt" BIGINT NOT NULL
   )`,
  `CREATE INDEX uploads_by_hash ON uploads ("userId", sha256)`,
];
