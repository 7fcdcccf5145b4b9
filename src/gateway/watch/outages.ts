import { formatDuration } from "../../contract/text.ts";
import type { Loops } from "../../system/async/loops.ts";
import { Part } from "../../system/part.ts";
import type { Events } from "../history/events.ts";
import type { Fleet, HostView } from "../hosts/fleet.ts";
import type { Silence, Silences } from "../hosts/silences.ts";
import type { GatewayDatabase, Transaction } from "../store/database.ts";
import type { Outbox } from "./outbox.ts";

/** Longer than a restart of a host or of a replica takes. */
export const ALERT_AFTER_MS = 30_000;
const LOOK_EVERY_MS = 2000;

type Uses = {
  database: GatewayDatabase;
  fleet: Fleet;
  silences: Pick<Silences, "of">;
  loops: Loops;
  events: Events;
  outbox: Outbox;
};

/** Tells of each host that is cut off, and of its return. The replica that changes the host's row in `outages` does. */
export class Outages extends Part<Uses> {
  start(): void {
    this.uses.loops.every(LOOK_EVERY_MS, "looking for hosts that are cut off", () => this.look());
  }

  async look(): Promise<void> {
    const { database, fleet, silences } = this.uses;
    const known = await database.query((db) =>
      db
        .selectFrom("outages")
        .leftJoin("hosts", "hosts.id", "hostId")
        .select(["hostId", "outages.heard as stoodAt", "hosts.heard", "state"])
        .execute(),
    );
    for (const { hostId, stoodAt } of known.filter(
      ({ stoodAt, heard, state }) => heard !== stoodAt || state !== "joined",
    ))
      await database.transaction((transaction) => this.#end(transaction, hostId, stoodAt));
    const told = new Set(known.map(({ hostId }) => hostId));
    for (const host of fleet.all().filter(({ id, link }) => !link && !told.has(id))) {
      const silence = silences.of(host.id);
      if (silence && silence.ms >= ALERT_AFTER_MS)
        await database.transaction((transaction) => this.#begin(transaction, host, silence));
    }
  }

  async #begin(transaction: Transaction, { id, name, status }: HostView, { ms, heard }: Silence): Promise<void> {
    const { db } = transaction;
    const still = db
      .selectFrom("hosts")
      .select(["id", "heard"])
      .where("id", "=", id)
      .where("state", "=", "joined")
      .where("heard", "=", heard);
    const begun = await db
      .insertInto("outages")
      .columns(["hostId", "heard"])
      .expression(still)
      .onConflict((conflict) => conflict.doNothing())
      .returning("hostId")
      .execute();
    const held = status ? ` Leases on it: ${status.leases.length}.` : "";
    if (begun.length > 0)
      await this.#tell(
        transaction,
        name,
        "host.unreachable",
        `Host ${name} has been cut off from the gateway for ${formatDuration(ms)}.${held}`,
      );
  }

  async #end(transaction: Transaction, hostId: string, stoodAt: number): Promise<void> {
    const { db } = transaction;
    const ended = await db
      .deleteFrom("outages")
      .where("hostId", "=", hostId)
      .where("heard", "=", stoodAt)
      .returning("hostId")
      .execute();
    const host = await db
      .selectFrom("hosts")
      .select("name")
      .where("id", "=", hostId)
      .where("state", "=", "joined")
      .executeTakeFirst();
    if (host && ended.length > 0)
      await this.#tell(transaction, host.name, "host.recovered", `Host ${host.name} is linked to the gateway again.`);
  }

  async #tell(transaction: Transaction, host: string, type: string, message: string): Promise<void> {
    await this.uses.events.announce(transaction, { type, host, reason: message });
    await this.uses.outbox.add(transaction, type, { message }, host);
  }
}
