import type { SelectQueryBuilder } from "kysely";
import type { Principal } from "../../contract/api.ts";
import { MAX_PAGE } from "../../contract/api.ts";
import { isKind } from "../../contract/artifact-kinds.ts";
import {
  type ArtifactChoices,
  type ArtifactList,
  type ArtifactQuery,
  artifactSchema,
  LEASE_CHOICES,
  noPageBefore,
} from "../../contract/artifacts.ts";
import { normalizeName } from "../../contract/text.ts";
import { readStored } from "../../system/db/stored-json.ts";
import type { Queries } from "../store/database.ts";
import { joinedHostIds } from "../store/rows.ts";
import type { Tables } from "../store/tables.ts";

const MAX_CHOICES = 1000;

type Selection = SelectQueryBuilder<Tables, "artifacts", object>;

/** A private artifact is its maker's alone, since no user of a fleet is a host's owner. */
export function visibleTo(db: Queries, { userId, role }: Principal): Selection {
  return db
    .selectFrom("artifacts")
    .where("hostId", "in", joinedHostIds(db))
    .where((row) => (role ? row("isPrivate", "=", 0) : row("isPrivate", "=", 0).or("userId", "=", userId)));
}

async function distinct(among: Selection, column: "userId" | "type"): Promise<string[]> {
  const rows = await among.select(column).distinct().limit(MAX_CHOICES).execute();
  return rows.map((row) => row[column]).sort();
}

async function matching(among: Selection, { id, userId, type, since, until }: ArtifactQuery): Promise<Selection> {
  let some = among;
  if (id) some = some.where("id", "=", id);
  if (userId) some = some.where("userKey", "=", normalizeName(userId));
  if (since) some = some.where("createdAt", ">=", Date.parse(since));
  if (until) some = some.where("createdAt", "<=", Date.parse(until));
  if (!type) return some;
  const types = (await distinct(some, "type")).filter((one) => isKind(one, type));
  return some.where("type", "in", types.length > 0 ? types : [type]);
}

/** `before` is an artifact's id, as on a host. A page's `next` adds the time, which holds even if that artifact is deleted. */
async function olderThan(among: Selection, all: Selection, before: string): Promise<Selection> {
  const [, id = before, time] = /^(.+)_(\d{1,15})$/.exec(before) ?? [];
  const at = time ? Number(time) : (await all.select("createdAt").where("id", "=", id).executeTakeFirst())?.createdAt;
  if (at === undefined) throw noPageBefore(before);
  return among.where("createdAt", "<=", at).where((row) => row("createdAt", "<", at).or("id", "<", id));
}

async function choicesAmong(all: Selection, filtered: Selection): Promise<ArtifactChoices> {
  const latest = await filtered
    .select(({ fn }) => [fn.max("createdAt").as("latest"), fn.max("artifact").as("example")])
    .groupBy("leaseId")
    .orderBy("latest", "desc")
    .limit(LEASE_CHOICES)
    .execute();
  const examples = latest.flatMap(({ example }) => readStored(artifactSchema, example) ?? []);
  const leases = examples.map(({ leaseId: id, shape, label }) => ({ id, shape, label }));
  return { users: await distinct(all, "userId"), types: await distinct(all, "type"), leases };
}

/** The newest that match, oldest first. */
export async function listArtifacts(db: Queries, reader: Principal, query: ArtifactQuery): Promise<ArtifactList> {
  const { limit = MAX_PAGE, before, leaseId } = query;
  const all = visibleTo(db, reader);
  const filtered = await matching(all, query);
  const ofLease = leaseId ? filtered.where("leaseId", "=", leaseId.trim()) : filtered;
  const older = before === undefined ? ofLease : await olderThan(ofLease, all, before);
  const rows = await older
    .select(["id", "createdAt", "artifact"])
    .orderBy("createdAt", "desc")
    .orderBy("id", "desc")
    .limit(limit + 1)
    .execute();
  const page = rows.slice(0, limit).reverse();
  return {
    artifacts: page.flatMap(({ artifact }) => readStored(artifactSchema, artifact) ?? []),
    next: rows.length > limit ? `${page[0]?.id}_${page[0]?.createdAt}` : undefined,
    choices: query.choices ? await choicesAmong(all, filtered) : undefined,
  };
}
