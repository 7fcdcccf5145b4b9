/** Changes to the table `credentials`. */

import { noSuchToken } from "../../contract/token-terms.ts";
import type { GatewayDatabase, Queries, Transaction } from "../store/database.ts";
import type { CredentialRow } from "../store/tables.ts";

/** One change of the credentials at a time in the whole fleet, so that their numbers commit in order. */
export function changeCredentials<T>(
  database: GatewayDatabase,
  work: (transaction: Transaction, version: number) => Promise<T>,
): Promise<T> {
  return database.transaction(async (transaction) => {
    await transaction.lock("credentials");
    const { last } = await transaction.db
      .selectFrom("credentials")
      .select(({ fn }) => fn.max<number | null>("version").as("last"))
      .executeTakeFirstOrThrow();
    await transaction.notify("tokens");
    return work(transaction, (last ?? 0) + 1);
  });
}

export async function requireRow(db: Queries, credentialId: string): Promise<CredentialRow> {
  const row = await db
    .selectFrom("credentials")
    .selectAll()
    .where("credentialId", "=", credentialId)
    .executeTakeFirst();
  if (!row) throw noSuchToken("gateway");
  return row;
}

export async function updateRow(db: Queries, credentialId: string, fields: Partial<CredentialRow>): Promise<void> {
  await db.updateTable("credentials").set(fields).where("credentialId", "=", credentialId).execute();
}
