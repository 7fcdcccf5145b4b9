import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import type { HostConfig } from "../../contract/config.ts";
import { messageOf } from "../../contract/errors.ts";
import { type DeliveryView, deliveryViewSchema } from "../../contract/operations.ts";
import type { Home } from "../../home/paths.ts";
import {
  type AlertData,
  alertBody,
  MAX_PENDING_PER_RECEIVER,
  originOf,
  postWebhook,
  RETRY_AFTER_SECONDS,
} from "../../monitoring/webhooks.ts";
import { sleep, systemClock } from "../../system/async/clock.ts";
import { fieldSql } from "../../system/db/fair-share.ts";
import type { Log } from "../../system/fs/log.ts";
import { randomId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Delivery, SupervisorStore } from "../state/store.ts";

const IDLE_MS = 60_000;
const FAILED_START_ALERT_EVERY_MS = 3_600_000;
const FAILED_START_SEND_MS = 3000;

type Uses = { home: Home; log: Log; store: SupervisorStore; config: () => HostConfig; signal: AbortSignal };

/** Webhooks are stored first and sent afterwards. Each receiver is served separately, so a slow one delays no other. */
export class Outbox extends Part<Uses> {
  readonly #busyReceivers = new Set<string>();
  #cancelTimer = (): void => undefined;

  start(): void {
    this.uses.store.changes.listen(() => this.#sendWhatIsDue());
    this.#sendWhatIsDue();
  }

  /** Call this inside the commit of the change that the alert reports. */
  add(type: string, data: AlertData): void {
    const { store, config, log } = this.uses;
    const now = Date.now();
    const body = alertBody(hostname(), type, data, now);
    log.warn({ type }, data.message);
    for (const url of new Set(config().webhooks.urls)) {
      const waiting = store.outbox.live().filter((delivery) => delivery.url === url);
      for (const oldest of waiting.slice(0, 1 - MAX_PENDING_PER_RECEIVER)) {
        store.outbox.put({
          ...oldest,
          state: "failed",
          problem: "Dropped: too many webhooks were waiting.",
          finishedAt: now,
        });
      }
      const id = randomId("msg");
      store.outbox.put({ id, type, url, body, state: "pending", tries: 0, createdAt: now, dueAt: now });
    }
    store.outbox.prune(now);
  }

  /** For an alert that goes with no other change. It never throws. */
  send(type: string, data: AlertData): void {
    try {
      this.uses.store.commit(() => this.add(type, data));
    } catch (err) {
      this.uses.log.error({ err, type }, "an alert was not recorded");
    }
  }

  /** The supervisor exits after a failed start, and its service starts it again every few seconds. */
  async reportFailedStart(error: unknown): Promise<void> {
    const { store, config } = this.uses;
    if (config().webhooks.urls.length === 0) return;
    const [last] = store.outbox.where(
      `${fieldSql("record", "type")} = 'host.start_failed' ORDER BY rowid DESC LIMIT 1`,
    );
    if (Date.now() - (last?.createdAt ?? 0) > FAILED_START_ALERT_EVERY_MS)
      this.send("host.start_failed", { message: `The host cannot start. ${messageOf(error)}` });
    this.start();
    await store.changes.until(() => store.outbox.live().every(({ dueAt }) => dueAt > Date.now()), FAILED_START_SEND_MS);
  }

  recent(): DeliveryView[] {
    const deliveries = this.uses.store.outbox.where("true ORDER BY rowid DESC LIMIT 50").reverse();
    // Parsing leaves out the URL and the body.
    return deliveries.map((delivery) => deliveryViewSchema.parse({ ...delivery, receiver: originOf(delivery.url) }));
  }

  warnings(): string[] {
    const failing = this.uses.store.outbox.live().filter(({ tries }) => tries >= 3);
    const receivers = new Set(failing.map(({ url }) => originOf(url)));
    return [...receivers].map((receiver) => `Webhooks to ${receiver} are failing. See \`simhost webhooks\`.`);
  }

  #sendWhatIsDue(): void {
    const { store, signal } = this.uses;
    this.#cancelTimer();
    if (signal.aborted) return;
    let nextInMs = IDLE_MS;
    for (const delivery of store.outbox.live()) {
      if (this.#busyReceivers.has(delivery.url)) continue;
      if (delivery.dueAt > Date.now()) nextInMs = Math.min(nextInMs, delivery.dueAt - Date.now());
      else void this.#try(delivery);
    }
    this.#cancelTimer = systemClock.after(nextInMs, () => this.#sendWhatIsDue());
  }

  async #try(delivery: Delivery): Promise<void> {
    const { home, store, log, config, signal } = this.uses;
    this.#busyReceivers.add(delivery.url);
    const isWanted = config().webhooks.urls.includes(delivery.url);
    const problem = await (isWanted
      ? postWebhook(delivery, () => readFileSync(home.webhookSecret, "utf8").trim(), signal)
      : "The receiver is no longer in webhooks.urls.");
    if (signal.aborted) return;

    const retrySeconds = problem && isWanted ? RETRY_AFTER_SECONDS[delivery.tries] : undefined;
    const next: Partial<Delivery> =
      retrySeconds === undefined
        ? { state: problem ? "failed" : "delivered", finishedAt: Date.now() }
        : { dueAt: Date.now() + retrySeconds * 1000 };
    try {
      store.commit(() => store.outbox.put({ ...delivery, ...next, problem, tries: delivery.tries + 1 }));
    } catch (err) {
      log.error({ err }, "a webhook's outcome was not recorded");
      await sleep(systemClock, IDLE_MS, signal);
    }
    this.#busyReceivers.delete(delivery.url);
    this.#sendWhatIsDue();
  }
}
