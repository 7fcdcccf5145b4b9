import { sql } from "kysely";
import { type Problem, SimhostError } from "../../contract/errors.ts";
import { hostRemoved, type Joined, type JoinRequest } from "../../contract/link-wire.ts";
import { newToken } from "../../contract/tokens.ts";
import type { Clock } from "../../system/async/clock.ts";
import { type NewId, sameSecret, sha256 } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase, Queries, Transaction } from "../store/database.ts";
import type { HostRow } from "../store/tables.ts";
import type { Roster } from "./roster.ts";

const INVITATION_LIFE_MS = 24 * 3_600_000;
const INVITE_AGAIN = "Run `simhost gateway hosts invite NAME` on the gateway's machine for a new one.";

export type MembersUses = {
  database: GatewayDatabase;
  roster: Roster;
  /** Ends what the fleet has on a host that goes, in the transaction that removes it. */
  onRemoved: (transaction: Transaction, hostId: string, why: Problem) => Promise<unknown>;
  /** Audits what was done to a host, by the gateway's owner or by that host. */
  record: (by: "owner" | "host", action: string, hostName: string, inside: Queries) => Promise<unknown>;
  clock: Clock;
  newId: NewId;
};

function findNamed(db: Queries, name: string): Promise<HostRow | undefined> {
  return db.selectFrom("hosts").selectAll().where("name", "=", name).where("state", "<>", "removed").executeTakeFirst();
}

async function named(db: Queries, name: string): Promise<HostRow> {
  const host = await findNamed(db, name);
  if (host) return host;
  throw new SimhostError("not_found", `The fleet has no host ${name}.`, "`simhost gateway hosts list` lists them.");
}

/** Which hosts belong to the fleet: invited, joined, drained and removed. */
export class Members extends Part<MembersUses> {
  /** A host's earlier invitation stops working. */
  async invite(name: string): Promise<{ token: string; expiresAt: number }> {
    const { clock, newId } = this.uses;
    const [token, expiresAt] = [newToken(), clock.now() + INVITATION_LIFE_MS];
    await this.#change("owner", "invite host", async ({ db }) => {
      const known = await findNamed(db, name);
      if (known?.state === "joined") {
        const hint = `Pick another name, or first run \`simhost gateway hosts remove ${name}\`.`;
        throw new SimhostError("name_taken", `The fleet has a host ${name} already.`, hint);
      }
      const hostId = known?.id ?? newId("host");
      const counters = { isDraining: 0, heard: 0, lastPlacement: 0, tokensVersion: 0 };
      const row = { id: hostId, name, state: "invited", release: "", createdAt: clock.now(), ...counters } as const;
      if (!known) await db.insertInto("hosts").values(row).execute();
      await db.deleteFrom("invitations").where("hostId", "=", hostId).execute();
      await db
        .insertInto("invitations")
        .values({ hash: sha256(token), hostId, expiresAt })
        .execute();
      return { name };
    });
    return { token, expiresAt };
  }

  /** The hosts that have not used their invitation. */
  invited(): Promise<{ name: string; expiresAt: number }[]> {
    return this.uses.database.query((db) =>
      db
        .selectFrom("invitations")
        .innerJoin("hosts", "hosts.id", "invitations.hostId")
        .select(["name", "expiresAt"])
        .where("state", "=", "invited")
        .orderBy("name")
        .execute(),
    );
  }

  /** An invitation works for one credential. The host that used it may ask again, and gets the same answer. */
  async join(token: string, { credentialHash, release }: JoinRequest): Promise<Joined> {
    const find = (db: Queries): Promise<(HostRow & { expiresAt: number }) | undefined> =>
      db
        .selectFrom("invitations")
        .innerJoin("hosts", "hosts.id", "invitations.hostId")
        .selectAll("hosts")
        .select("expiresAt")
        .where("hash", "=", sha256(token))
        .executeTakeFirst();
    const refusal = (what: string): SimhostError => new SimhostError("unauthorized", what, INVITE_AGAIN);
    const unknown = "The gateway does not know this invitation. A newer one may have replaced it.";
    // Anybody may ask, so a stranger must not get as far as the lock.
    const found = await this.uses.database.query(find);
    if (!found) throw refusal(unknown);
    if (found.credentialHash === credentialHash) return { hostId: found.id, name: found.name };
    return this.#change("host", "join", async ({ db }) => {
      const host = await find(db);
      if (!host) throw refusal(unknown);
      const joined = { hostId: host.id, name: host.name };
      if (host.credentialHash === credentialHash) return joined;
      if (host.state !== "invited")
        throw refusal(`The invitation for ${host.name} has been used, and works only once.`);
      if (host.expiresAt <= this.uses.clock.now()) throw refusal(`The invitation for ${host.name} has expired.`);
      // A token that has ended by now can never have had a lease on this host.
      const tokensVersion = sql<number>`(SELECT coalesce(max(version), 0) FROM credentials)`;
      await db
        .updateTable("hosts")
        .set({ state: "joined", credentialHash, release, tokensVersion })
        .where("id", "=", host.id)
        .execute();
      return joined;
    });
  }

  /** Only a host that was in this very fleet hears `host_removed`, on which it ends its leases. */
  async authenticate(hostId: string, credential: string): Promise<HostRow> {
    const host = await this.uses.database.query((db) =>
      db.selectFrom("hosts").selectAll().where("id", "=", hostId).executeTakeFirst(),
    );
    if (host?.state === "removed") throw hostRemoved();
    if (host?.credentialHash && sameSecret(host.credentialHash, sha256(credential))) return host;
    const hint =
      "Check that the gateway uses the fleet's database. To start afresh, run `simhost leave` and join again.";
    throw new SimhostError("unauthorized", "The gateway does not know this host's credential.", hint);
  }

  async setDraining(name: string, isDraining: boolean): Promise<void> {
    await this.#change("owner", isDraining ? "drain host" : "resume host", async ({ db }) => {
      const host = await named(db, name);
      await db
        .updateTable("hosts")
        .set({ isDraining: Number(isDraining) })
        .where("id", "=", host.id)
        .execute();
      return host;
    });
  }

  async remove(name: string): Promise<void> {
    await this.#change("owner", "remove host", async (transaction) =>
      this.#end(transaction, await named(transaction.db, name), "host_removed", "was removed from the fleet"),
    );
  }

  async leave(hostId: string, credential: string): Promise<void> {
    const host = await this.authenticate(hostId, credential);
    await this.#change("host", "leave", (transaction) => this.#end(transaction, host, "host_left", "left the fleet"));
  }

  async #end(transaction: Transaction, host: HostRow, reason: string, what: string): Promise<HostRow> {
    const { db } = transaction;
    await db.updateTable("hosts").set({ state: "removed", credentialHash: null }).where("id", "=", host.id).execute();
    await db.deleteFrom("invitations").where("hostId", "=", host.id).execute();
    const message = `The lease has ended (${reason}): its host ${host.name} ${what}.`;
    await this.uses.onRemoved(transaction, host.id, { reason, message, hint: "Ask for a new device." });
    return host;
  }

  /** Returns once this replica knows of the change. */
  async #change<T extends { name: string }>(
    by: "owner" | "host",
    action: string,
    work: (transaction: Transaction) => Promise<T>,
  ): Promise<T> {
    const { database, roster, record } = this.uses;
    const host = await database.transaction(async (transaction) => {
      await transaction.lock("hosts");
      const changed = await work(transaction);
      await record(by, action, changed.name, transaction.db);
      await transaction.notify("hosts");
      return changed;
    });
    await roster.refresh();
    return host;
  }
}
