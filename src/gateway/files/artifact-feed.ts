import * as z from "zod";
import { type ArtifactChanges, artifactCursorSchema } from "../../contract/artifacts.ts";
import { normalizeName } from "../../contract/text.ts";
import { readStored } from "../../system/db/stored-json.ts";
import type { Feed, Page } from "../history/host-feed.ts";
import type { Queries } from "../store/database.ts";
import type { ArtifactRow } from "../store/tables.ts";

const MAX_ARTIFACT_LENGTH = 4096;

/** `isWhole` once all that an earlier edition left in the index has been deleted. */
const cursorSchema = artifactCursorSchema.extend({ isWhole: z.boolean() });

export type ArtifactsPage = Page & { changes: ArtifactChanges; endsListing: boolean };

function rowsOf(hostId: string, { kept, cursor: { edition } }: ArtifactChanges): ArtifactRow[] {
  const rows = kept.map(({ isPrivate, ...artifact }): ArtifactRow => {
    const { id, ownerUserId: userId, leaseId, type, createdAt } = artifact;
    const facts = { userKey: normalizeName(userId), isPrivate: Number(isPrivate), createdAt: Date.parse(createdAt) };
    return { id, hostId, edition, userId, leaseId, type, ...facts, artifact: JSON.stringify(artifact) };
  });
  const sane = rows.filter(({ createdAt, artifact }) => createdAt >= 0 && artifact.length <= MAX_ARTIFACT_LENGTH);
  return [...new Map(sane.map((row) => [row.id, row])).values()];
}

/** No host changes or deletes what another has named. */
async function apply(db: Queries, hostId: string, { changes, endsListing }: ArtifactsPage): Promise<void> {
  const [rows, own] = [rowsOf(hostId, changes), db.deleteFrom("artifacts").where("hostId", "=", hostId)];
  if (rows.length > 0)
    await db
      .insertInto("artifacts")
      .values(rows)
      .onConflict((conflict) =>
        conflict
          .column("id")
          .doUpdateSet(({ ref }) => ({
            edition: ref("excluded.edition"),
            isPrivate: ref("excluded.isPrivate"),
            artifact: ref("excluded.artifact"),
          }))
          .where("artifacts.hostId", "=", hostId),
      )
      .execute();
  if (changes.gone.length > 0) await own.where("id", "in", changes.gone).execute();
  if (endsListing) await own.where("edition", "<>", changes.cursor.edition).execute();
}

export const ARTIFACT_FEED: Feed<ArtifactsPage> = {
  name: "artifacts",
  async ask(link, cursor, { waitMs, timeoutMs }): Promise<ArtifactsPage | undefined> {
    const after = readStored(cursorSchema, cursor);
    const changes = await link.call("followArtifacts", { after, waitMs }, { timeoutMs });
    const wasWhole = after?.edition === changes.cursor.edition && after.isWhole;
    const next = JSON.stringify({ ...changes.cursor, isWhole: wasWhole || !changes.hasMore });
    if (next === cursor) return undefined;
    return {
      changes,
      endsListing: !wasWhole && !changes.hasMore,
      cursor: next,
      size: changes.kept.length + changes.gone.length,
    };
  },
  async merge({ db }, pages): Promise<void> {
    for (const { host, page } of pages) await apply(db, host.id, page);
  },
};
