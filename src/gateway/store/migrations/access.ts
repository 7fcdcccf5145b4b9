export const ACCESS = [
  `CREATE TABLE credentials (
     "credentialId" TEXT PRIMARY KEY,
     "userId" TEXT NOT NULL,
     "tokenHash" TEXT NOT NULL,
     role TEXT NOT NULL,
     state TEXT NOT NULL,
     "createdAt" BIGINT NOT NULL,
     "expiresAt" BIGINT,
     "lastUsedAt" BIGINT,
     "isWarned" INTEGER NOT NULL,
     successor TEXT,
     version BIGINT NOT NULL,
     "rotatedIn" BIGINT,
     "endedIn" BIGINT
   )`,
  `CREATE INDEX credentials_by_version ON credentials (version)`,
  `CREATE TABLE browser_secrets (
     "secretHash" TEXT PRIMARY KEY,
     kind TEXT NOT NULL,
     holder TEXT NOT NULL,
     "expiresAt" BIGINT NOT NULL,
     opens TEXT
   )`,
  `CREATE INDEX browser_secrets_by_holder ON browser_secrets (holder, kind)`,
  `CREATE TABLE replicas (id TEXT PRIMARY KEY, advertise TEXT, beat BIGINT NOT NULL, "tokensVersion" BIGINT NOT NULL)`,
  `CREATE TABLE audit (
     at BIGINT NOT NULL,
     serial BIGINT NOT NULL,
     "userId" TEXT NOT NULL,
     "actedByCredentialId" TEXT,
     action TEXT NOT NULL,
     subject TEXT NOT NULL
   )`,
  `CREATE INDEX audit_by_time ON audit (at)`,
];
