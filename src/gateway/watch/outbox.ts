import type { DeliveryView } from "../../contract/operations.ts";
import {
  type AlertData,
  ANSWER_MS,
  alertBody,
  MAX_PENDING_PER_RECEIVER,
  originOf,
  postWebhook,
  RETRY_AFTER_SECONDS,
} from "../../monitoring/webhooks.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import { HISTORY } from "../../system/db/record-table.ts";
import { type NewId, newWebhookSecret } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase, Transaction } from "../store/database.ts";
import { lastingFact } from "../store/facts.ts";
import { Standstills } from "../store/standstills.ts";
import type { DeliveryRow } from "../store/tables.ts";

const LOOK_EVERY_MS = 1000;
const UNFINISHED = ["pending", "sending"] as const;

type Uses = { database: GatewayDatabase; loops: Loops; clock: Clock; newId: NewId; urls: () => string[] };
type Waiting = Pick<DeliveryRow, "id" | "url" | "state" | "tries">;

/** A try whose outcome was never recorded is that of a replica which has died, or lost the database. */
function pauseMs({ state, tries }: Waiting): number {
  return (RETRY_AFTER_SECONDS[tries - 1] ?? 0) * 1000 + (state === "sending" ? 3 * ANSWER_MS : 0);
}

/** Webhooks are stored first and sent afterwards. Whichever replica first raises a delivery's `tries` makes that try. */
export class Outbox extends Part<Uses> {
  readonly #paused = new Standstills(({ id, state, tries }: Waiting) => `${id} ${state} ${tries}`);

  start(): void {
    const { database, loops, clock } = this.uses;
    loops.every(LOOK_EVERY_MS, "looking for webhooks to send", () => this.#sendWhatIsDue());
    loops.every(3_600_000, "pruning webhooks", () =>
      database.query((db) =>
        db
          .deleteFrom("deliveries")
          .where("createdAt", "<", clock.now() - HISTORY.keepMs)
          .execute(),
      ),
    );
  }

  /** Call it inside the transaction of the change that the alert reports. */
  async add({ db }: Transaction, type: string, data: AlertData, host = "gateway"): Promise<void> {
    const { clock, newId, urls } = this.uses;
    const [createdAt, body] = [clock.now(), alertBody(host, type, data, clock.now())];
    for (const url of new Set(urls())) {
      const waiting = db.selectFrom("deliveries").select("id").where("url", "=", url).where("state", "=", "pending");
      await db
        .updateTable("deliveries")
        .set({ state: "failed", problem: "Dropped: too many webhooks were waiting." })
        .where(
          "id",
          "in",
          waiting
            .orderBy("createdAt", "desc")
            .limit(MAX_PENDING_PER_RECEIVER)
            .offset(MAX_PENDING_PER_RECEIVER - 1),
        )
        .execute();
      await db
        .insertInto("deliveries")
        .values({ id: newId("msg"), type, url, body, state: "pending", tries: 0, problem: null, createdAt })
        .execute();
    }
  }

  /** All replicas sign with this one. */
  secret(): Promise<string> {
    return lastingFact(this.uses.database, "webhookSecret", newWebhookSecret);
  }

  async recent(): Promise<DeliveryView[]> {
    const rows = await this.uses.database.query((db) =>
      db.selectFrom("deliveries").selectAll().orderBy("createdAt", "desc").limit(50).execute(),
    );
    return rows.reverse().map(({ id, type, url, state, tries, createdAt, problem }) => ({
      ...{ id, type, receiver: originOf(url), createdAt, problem: problem ?? undefined },
      ...(state === "sending" ? { state: "pending", tries: tries - 1 } : { state, tries }),
    }));
  }

  async #sendWhatIsDue(): Promise<void> {
    const { database, loops, clock, urls } = this.uses;
    if (urls().length === 0) return;
    const waiting = await database.query((db) =>
      db
        .selectFrom("deliveries")
        .select(["id", "url", "state", "tries"])
        .where("state", "in", UNFINISHED)
        .where("url", "in", urls())
        .orderBy("createdAt")
        .execute(),
    );
    const now = clock.monotonic();
    this.#paused.note(waiting, now);
    const due = waiting.filter((one) => this.#paused.msOf(one, now) >= pauseMs(one));
    // Each receiver is served separately, so a slow one delays no other.
    const receivers = urls().map((url, index) => ({
      id: `${index + 1}, ${originOf(url)}`,
      due: due.filter((one) => one.url === url).slice(0, 10),
    }));
    loops.each("sending webhooks", receivers, async (receiver) => {
      for (const delivery of receiver.due) await this.#try(delivery);
    });
  }

  async #try({ id, state, tries }: Waiting): Promise<void> {
    const { database } = this.uses;
    const secret = await this.secret();
    const update = (from: Partial<DeliveryRow>, to: Partial<DeliveryRow>): Promise<DeliveryRow | undefined> =>
      database.query((db) =>
        db
          .updateTable("deliveries")
          .set(to)
          .where((row) => row.and({ id, ...from }))
          .returningAll()
          .executeTakeFirst(),
      );
    const sending = { state: "sending", tries: tries + 1 } as const;
    const delivery = await update({ state, tries }, sending);
    if (!delivery) return;
    const problem = (await postWebhook(delivery, () => secret)) ?? null;
    const failed = RETRY_AFTER_SECONDS[tries] === undefined ? "failed" : "pending";
    await update(sending, { state: problem === null ? "delivered" : failed, problem });
  }
}
