/** What a browser holds in place of a token. It is in the database, since the next request may reach another replica. */

import { randomBytes } from "node:crypto";
import * as z from "zod";
import type { LiveGrant, Sessions, Tickets } from "../../api/tokens/authenticators.ts";
import { newSecret } from "../../api/tokens/console-sessions.ts";
import { UNUSED_PER_USER } from "../../api/tokens/live-tickets.ts";
import { assertedPrincipalSchema, type Principal } from "../../contract/api.ts";
import { SIGN_IN_LIMITS } from "../../contract/console.ts";
import { LIVE_LIMITS } from "../../contract/live.ts";
import { tryParseJson } from "../../contract/parse.ts";
import type { Clock } from "../../system/async/clock.ts";
import { sha256 } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase } from "../store/database.ts";
import type { BrowserSecretRow } from "../store/tables.ts";
import type { Credentials } from "./credentials.ts";

const grantSchema = z.object({
  principal: assertedPrincipalSchema,
  leaseId: z.string(),
  origin: z.string().optional(),
});

type Uses = { database: GatewayDatabase; credentials: Credentials; clock: Clock };
type NewSecret = Pick<BrowserSecretRow, "kind" | "holder" | "opens"> & { secret: string; lifeMs: number };

export class BrowserSecrets extends Part<Uses> implements Sessions, Tickets {
  issueCode({ credentialId }: Principal): Promise<string> {
    return this.#addSignIn("code", credentialId);
  }

  async spend(code: string): Promise<string | undefined> {
    const row = await this.#take("code", code);
    return row && this.#addSignIn("session", row.holder);
  }

  async end(session: string): Promise<void> {
    await this.#take("session", session);
  }

  async principalOf(secret: string): Promise<Principal | undefined> {
    const { database, credentials, clock } = this.uses;
    const row = await database.query((db) =>
      db.selectFrom("browser_secrets").selectAll().where("secretHash", "=", sha256(secret)).executeTakeFirst(),
    );
    return row && row.expiresAt > clock.now() ? credentials.activePrincipal(row.holder) : undefined;
  }

  issue(grant: LiveGrant): Promise<string> {
    const ticket = { secret: randomBytes(24).toString("hex"), lifeMs: LIVE_LIMITS.ticketMs };
    const [userId, opens] = [grant.principal.userId, JSON.stringify(grant)];
    return this.#add({ ...ticket, kind: "ticket", holder: userId, opens }, UNUSED_PER_USER);
  }

  async redeem(ticket: string): Promise<LiveGrant | undefined> {
    return grantSchema.safeParse(tryParseJson((await this.#take("ticket", ticket))?.opens ?? "")).data;
  }

  async prune(): Promise<void> {
    const { database, clock } = this.uses;
    await database.query((db) => db.deleteFrom("browser_secrets").where("expiresAt", "<", clock.now()).execute());
  }

  #addSignIn(kind: "code" | "session", credentialId: string): Promise<string> {
    return this.#add({ ...newSecret(kind), kind, holder: credentialId, opens: null }, SIGN_IN_LIMITS.perToken);
  }

  /** Keeps only the newest `limit` of the kind, for each credential or user. */
  async #add({ secret, lifeMs, kind, holder, opens }: NewSecret, limit: number): Promise<string> {
    const row = { secretHash: sha256(secret), kind, holder, opens, expiresAt: this.uses.clock.now() + lifeMs };
    await this.uses.database.transaction(async ({ db, lock }) => {
      await lock(`secrets of ${holder}`);
      const own = db.selectFrom("browser_secrets").where("holder", "=", holder).where("kind", "=", kind);
      const newestFirst = await own.select("secretHash").orderBy("expiresAt", "desc").execute();
      for (const { secretHash } of newestFirst.slice(limit - 1))
        await db.deleteFrom("browser_secrets").where("secretHash", "=", secretHash).execute();
      await db.insertInto("browser_secrets").values(row).execute();
    });
    return secret;
  }

  /** Only one of any number of callers gets the row. */
  async #take(kind: BrowserSecretRow["kind"], secret: string): Promise<BrowserSecretRow | undefined> {
    const row = await this.uses.database.query((db) =>
      db
        .deleteFrom("browser_secrets")
        .where("secretHash", "=", sha256(secret))
        .where("kind", "=", kind)
        .returningAll()
        .executeTakeFirst(),
    );
    return row && row.expiresAt > this.uses.clock.now() ? row : undefined;
  }
}
