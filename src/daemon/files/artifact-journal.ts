import { ARTIFACT_CHANGES_AT_ONCE, type ArtifactChanges, type ArtifactCursor } from "../../contract/artifacts.ts";
import { isFleetUser } from "../../contract/fleet.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { ArtifactRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";

/** With more deletions than this to remember, a new edition begins. */
const MAX_GONE = 20_000;

/** A gateway learns nothing of the private artifacts of the host's own users. */
function isForFleet({ written, isPrivate, ownerUserId }: ArtifactRecord): boolean {
  return written && (isPrivate === false || isFleetUser(ownerUserId));
}

/** Numbers the changes to the artifacts, for a gateway's index. It does nothing until it is read. */
export class ArtifactJournal extends Part<{ store: DaemonStore; newId: NewId }> {
  #head: ArtifactCursor | undefined;
  /** Each artifact's latest change, oldest first. One that is gone has no record. */
  readonly #changes = new Map<string, { serial: number; record?: ArtifactRecord }>();
  #seenRevision = -1;

  async read(
    { after, waitMs }: { after?: ArtifactCursor; waitMs: number },
    signal: AbortSignal,
  ): Promise<ArtifactChanges> {
    const hasNews = (): boolean => {
      const head = this.#update();
      return head.edition !== after?.edition || head.serial > after.serial;
    };
    await this.uses.store.changes.until(hasNews, waitMs, signal);
    const head = this.#update();
    const from = head.edition === after?.edition ? after.serial : 0;
    const page = this.#changes
      .entries()
      .filter(([, { serial }]) => serial > from)
      .take(ARTIFACT_CHANGES_AT_ONCE)
      .toArray();
    const serial = page.at(-1)?.[1].serial ?? head.serial;
    return {
      kept: page.flatMap(([, { record }]) => (record ? { ...record, isPrivate: record.isPrivate !== false } : [])),
      gone: page.flatMap(([id, { record }]) => (record ? [] : id)),
      cursor: { edition: head.edition, serial },
      hasMore: serial < head.serial,
    };
  }

  #update(): ArtifactCursor {
    const { store, newId } = this.uses;
    if (this.#head && this.#seenRevision === store.artifacts.revision) return this.#head;
    this.#seenRevision = store.artifacts.revision;
    const live = new Map(store.artifacts.live().flatMap((one) => (isForFleet(one) ? [[one.id, one] as const] : [])));
    if (!this.#head || this.#changes.size > live.size + MAX_GONE) {
      this.#head = { edition: newId("edition"), serial: 0 };
      this.#changes.clear();
    }
    for (const id of new Set([...this.#changes.keys(), ...live.keys()])) {
      if (this.#changes.get(id)?.record === live.get(id)) continue;
      this.#changes.delete(id);
      this.#changes.set(id, { serial: ++this.#head.serial, record: live.get(id) });
    }
    return this.#head;
  }
}
