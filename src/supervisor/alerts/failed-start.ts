import { messageOf } from "../../contract/errors.ts";
import type { Parts } from "../parts.ts";

const AT_MOST_EVERY_MS = 3_600_000;
const SEND_WAIT_MS = 3000;

/** The supervisor exits after this, and its service starts it again every few seconds. Each try sends what is due. */
export async function alertOfFailedStart({ store, outbox, config }: Parts, error: unknown): Promise<void> {
  if (config().webhooks.urls.length === 0) return;
  const [last] = store.outbox.where("record ->> '$.type' = 'host.start_failed' ORDER BY rowid DESC LIMIT 1");
  if (Date.now() - (last?.createdAt ?? 0) > AT_MOST_EVERY_MS)
    outbox.send("host.start_failed", { message: `The host cannot start. ${messageOf(error)}` });
  outbox.start();
  await store.changes.until(() => store.outbox.live().every(({ dueAt }) => dueAt > Date.now()), SEND_WAIT_MS);
}
