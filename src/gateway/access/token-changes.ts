import type { Terms } from "../../api/tokens/registry.ts";
import type { NewToken } from "../../api/tokens/token-admin.ts";
import { OWNER_USER_ID } from "../../contract/api.ts";
import { newTokenAction, OWNER } from "../../contract/audit.ts";
import { SimhostError } from "../../contract/errors.ts";
import type { Credential } from "../../contract/frontend-protocol.ts";
import type { Unreached } from "../../contract/gateway-protocol.ts";
import { spelledAsKnown } from "../../contract/text.ts";
import { notWorking, sameLifeAs } from "../../contract/token-terms.ts";
import { credentialIdOf, newToken } from "../../contract/tokens.ts";
import type { Clock } from "../../system/async/clock.ts";
import { sha256 } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { GatewayDatabase, Queries, Transaction } from "../store/database.ts";
import type { CredentialRow } from "../store/tables.ts";
import type { Audit } from "./audit.ts";
import { changeCredentials, requireRow, updateRow } from "./credential-rows.ts";
import { type Credentials, describeCredential } from "./credentials.ts";
import type { Replicas } from "./replicas.ts";
import type { TokenNews } from "./token-news.ts";

type Uses = {
  database: GatewayDatabase;
  credentials: Credentials;
  replicas: Replicas;
  tokenNews: TokenNews;
  audit: Audit;
  clock: Clock;
};

/** The `tokens` commands. Each commits its change, and then waits for the replicas and the hosts to apply it. */
export class TokenChanges extends Part<Uses> {
  async list(): Promise<Credential[]> {
    const { database, credentials, clock } = this.uses;
    await credentials.saveUses();
    const rows = await database.query((db) =>
      db.selectFrom("credentials").selectAll().orderBy("createdAt").orderBy("credentialId").execute(),
    );
    return rows.map((row) => describeCredential(row, clock.now()));
  }

  async create(typedName: string, terms: Terms): Promise<NewToken> {
    const { audit } = this.uses;
    const { result } = await this.#change(async ({ db }, version) => {
      const users = await db.selectFrom("credentials").select("userId").distinct().execute();
      const userId = spelledAsKnown(typedName, [OWNER_USER_ID, ...users.map((known) => known.userId)]);
      if (userId === OWNER_USER_ID) {
        const hint = "Choose another name. Each host keeps its own owner.";
        throw new SimhostError("invalid_request", `No user of a fleet can be named ${OWNER_USER_ID}.`, hint);
      }
      const created = await this.#insert(db, version, userId, terms);
      await audit.record(OWNER, newTokenAction(userId, created.role), created.credentialId, db);
      return created;
    });
    return result;
  }

  /** One transaction makes the new token and retires the old, so a failure leaves the old one working. */
  async rotate(oldId: string, signal: AbortSignal, askedExpiry?: number | null): Promise<NewToken & Unreached> {
    const { audit, clock, tokenNews } = this.uses;
    const { result, unreachedReplicas } = await this.#change(async ({ db }, version) => {
      const old = describeCredential(await requireRow(db, oldId), clock.now());
      if (old.state !== "active") throw notWorking("gateway", old);
      const expiresAt = askedExpiry === undefined ? sameLifeAs(old, clock.now()) : askedExpiry;
      const created = await this.#insert(db, version, old.userId, { role: old.role, expiresAt });
      await updateRow(db, oldId, { state: "retired", successor: created.credentialId, rotatedIn: version, version });
      await audit.record(OWNER, `rotate to ${created.credentialId}`, oldId, db);
      // A caller that has gone would never see the new token.
      signal.throwIfAborted();
      return created;
    });
    return { ...result, unreachedReplicas, unreachedHosts: await tokenNews.tellAll() };
  }

  async revoke(credentialId: string): Promise<Credential & Unreached> {
    const { audit, clock, tokenNews, credentials } = this.uses;
    const { result, unreachedReplicas } = await this.#change(async ({ db }, version) => {
      const { endedIn } = await requireRow(db, credentialId);
      // A repeat takes a number too, so that it waits for the replicas again.
      await updateRow(
        db,
        credentialId,
        endedIn === null ? { state: "revoked", endedIn: version, version } : { version },
      );
      if (endedIn === null) await audit.record(OWNER, "revoke", credentialId, db);
      return describeCredential(await requireRow(db, credentialId), clock.now());
    });
    if (!credentials.get(credentialId)?.endedIn) {
      const message = "The revocation is recorded, but the gateway lost its database before it could apply it.";
      throw new SimhostError("database_unavailable", message, "Run this again to be sure.");
    }
    return { ...result, unreachedReplicas, unreachedHosts: await tokenNews.tellAll() };
  }

  async #change<T>(
    work: (transaction: Transaction, version: number) => Promise<T>,
  ): Promise<{ result: T; unreachedReplicas: string[] }> {
    const { database, credentials, replicas } = this.uses;
    const { result, version } = await changeCredentials(database, async (transaction, next) => ({
      result: await work(transaction, next),
      version: next,
    }));
    // The change has committed, so a new token must reach its caller whatever fails now.
    await credentials.contact.refresh().catch(() => undefined);
    return { result, unreachedReplicas: await replicas.untilHeard(version) };
  }

  async #insert(db: Queries, version: number, userId: string, terms: Terms): Promise<NewToken> {
    const [token, now] = [newToken(), this.uses.clock.now()];
    const row: CredentialRow = {
      credentialId: credentialIdOf(token) ?? "",
      userId,
      tokenHash: sha256(token),
      role: terms.role ?? "user",
      state: "active",
      createdAt: now,
      expiresAt: terms.expiresAt ?? null,
      lastUsedAt: null,
      isWarned: 0,
      successor: null,
      version,
      rotatedIn: null,
      endedIn: null,
    };
    await db.insertInto("credentials").values(row).execute();
    return { ...describeCredential(row, now), token };
  }
}
