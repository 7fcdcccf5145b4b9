import type { GatewayDatabase, Queries } from "./database.ts";

export async function readFact(db: Queries, name: string): Promise<string | undefined> {
  return (await db.selectFrom("facts").select("value").where("name", "=", name).executeTakeFirst())?.value;
}

/** Makes a value that never changes. Of replicas that make it at the same moment, all get the first one's. */
export async function lastingFact(
  database: GatewayDatabase,
  name: string,
  make: () => string | Promise<string>,
): Promise<string> {
  const known = await database.query((db) => readFact(db, name));
  if (known !== undefined) return known;
  const value = await make();
  await database.query((db) =>
    db
      .insertInto("facts")
      .values({ name, value })
      .onConflict((conflict) => conflict.doNothing())
      .execute(),
  );
  return lastingFact(database, name, make);
}
