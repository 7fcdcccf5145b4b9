export const WATCH = [
  `CREATE TABLE outages ("hostId" TEXT PRIMARY KEY, heard BIGINT NOT NULL)`,
  `CREATE TABLE deliveries (
     id TEXT PRIMARY KEY,
     type TEXT NOT NULL,
     url TEXT NOT NULL,
     body TEXT NOT NULL,
     state TEXT NOT NULL,
     tries INTEGER NOT NULL,
     problem TEXT,
     "createdAt" BIGINT NOT NULL
   )`,
  `CREATE INDEX deliveries_by_state ON deliveries (state)`,
];
