import { constants, createWriteStream } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import { MAX_PAGE, OWNER_USER_ID, type Principal } from "../../contract/api.ts";
import {
  type Artifact,
  type ArtifactChoices,
  type ArtifactList,
  type ArtifactQuery,
  artifactFilter,
  LEASE_CHOICES,
  noPageBefore,
  noSuchArtifact,
} from "../../contract/artifacts.ts";
import type { HostConfig } from "../../contract/config.ts";
import { SimhostError } from "../../contract/errors.ts";
import { actsFor } from "../../contract/roles.ts";
import { publicShape } from "../../contract/shape.ts";
import { formatBytes, isoTime } from "../../contract/text.ts";
import type { Clock } from "../../system/async/clock.ts";
import { tryEach } from "../../system/async/try-each.ts";
import { isOwnDir, makePrivateDir } from "../../system/fs/files.ts";
import type { OwnedRoot } from "../../system/fs/owned-root.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Credentials } from "../access/credentials.ts";
import type { Audit } from "../state/audit.ts";
import { type ArtifactRecord, isOnPersonalDevice, type LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import { requireDiskRoom } from "./disk.ts";

/** An empty file is charged this much, so that the quota also bounds how many there are. */
const LEAST_CHARGE_BYTES = 256 * 1024;
/** One that is still being written expires this soon, which is how a crash's leftovers go. */
const WRITING_MS = 3_600_000;

/** Each user's room for the logs and files of failed commands, apart from the quota. */
const FAILURES_BYTES = 256 * 2 ** 20;
/** How far past the quota the recordings that no client took may take a user. */
const RESERVE_BYTES = 2 ** 30;

export type IncomingFile = Pick<ArtifactRecord, "type" | "fileName" | "sizeBytes" | "source"> & { content: Readable };

/** What a new artifact counts against: the user's quota, the quota and its reserve, or the room for failures. */
export type Room = "quota" | "reserve" | "failures";

type Origin = { maker: Pick<Principal, "userId" | "credentialId">; lease: LeaseRecord; room: Room };

function chargeOf(artifacts: ArtifactRecord[]): number {
  return artifacts.reduce((sum, { sizeBytes }) => sum + Math.max(sizeBytes, LEAST_CHARGE_BYTES), 0);
}

/** Pinning makes a failure's file an ordinary artifact, since the room for failures must be able to give way. */
function isInFailuresRoom({ type, ofFailure = type === "diagnostics", pinned }: ArtifactRecord): boolean {
  return ofFailure && !pinned;
}

/** A lease token reads only its own lease's artifacts. */
function isVisibleTo(reader: Principal, { written, isPrivate, ownerUserId, leaseId }: ArtifactRecord): boolean {
  if (!written || leaseId !== (reader.leaseId ?? leaseId)) return false;
  return isPrivate === false || actsFor(reader, ownerUserId) || actsFor(reader, OWNER_USER_ID);
}

function choicesAmong(artifacts: ArtifactRecord[], query: ArtifactQuery): ArtifactChoices {
  const newestFirst = artifacts.filter(artifactFilter({ ...query, leaseId: undefined })).reverse();
  const leases = new Map(newestFirst.map(({ leaseId: id, shape, label }) => [id, { id, shape, label }]));
  return {
    users: [...new Set(artifacts.map(({ ownerUserId }) => ownerUserId))].sort(),
    types: [...new Set(artifacts.map(({ type }) => type))].sort(),
    leases: [...leases.values()].slice(0, LEASE_CHOICES),
  };
}

type Uses = {
  root: OwnedRoot;
  store: DaemonStore;
  audit: Audit;
  credentials: Credentials;
  allocator: AllocatorCaller;
  clock: Clock;
  newId: NewId;
  config: () => HostConfig;
};

/** Screenshots, recordings and logs, which outlive their lease and their credential. The team reads; the maker and the owner change. */
export class Artifacts extends Part<Uses> {
  /** The newest that match, oldest first. */
  list(reader: Principal, query: ArtifactQuery): ArtifactList {
    const { limit = MAX_PAGE, before } = query;
    const all = this.uses.store.artifacts.live();
    const isVisible = (artifact: ArtifactRecord): boolean => isVisibleTo(reader, artifact);
    const matching = all
      .slice(0, before === undefined ? undefined : this.#placeOf(before, all))
      .filter(isVisible)
      .filter(artifactFilter(query));
    const artifacts = matching.slice(-limit);
    const choices = query.choices ? choicesAmong(all.filter(isVisible), query) : undefined;
    return { artifacts, next: matching.length > limit ? artifacts[0]?.id : undefined, choices };
  }

  /** The artifact that ended a page may have been deleted since. Its row stays, and still says where it was. */
  #placeOf(id: string, all: readonly ArtifactRecord[]): number {
    const { artifacts } = this.uses.store;
    if (!artifacts.get(id)) throw noPageBefore(id);
    const fromThere = "rowid >= (SELECT rowid FROM artifacts WHERE id = ?) AND +finished_at IS NULL ORDER BY rowid";
    // More than one, in case the first cannot be read.
    const [first] = artifacts.where(`${fromThere} LIMIT 20`, id);
    return first ? all.findIndex((artifact) => artifact.id === first.id) : all.length;
  }

  find(reader: Principal, matches: (artifact: ArtifactRecord) => boolean): ArtifactRecord {
    const artifact = this.uses.store.artifacts.live().findLast((one) => matches(one) && isVisibleTo(reader, one));
    if (artifact) return artifact;
    throw noSuchArtifact();
  }

  /** Returns the artifact's id. If its room is full, or the disk is at its floor, it throws, having read nothing. */
  async keep({ maker, lease, room }: Origin, { content, ...file }: IncomingFile, signal: AbortSignal): Promise<string> {
    const { clock, newId } = this.uses;
    // An untaken recording is on this disk already, in a folder that is about to be deleted.
    if (room !== "reserve") await requireDiskRoom(this.uses.allocator, "this file", file.sizeBytes);
    if (room === "failures") this.#makeRoomForFailure(maker.userId, file.sizeBytes);
    else this.#requireQuota(maker.userId, file.sizeBytes, room === "reserve" ? RESERVE_BYTES : 0);
    // A suite's results hold copies of its scripts, with whatever passwords those type.
    const isPrivate = isOnPersonalDevice(lease) || file.type === "test-artifacts";
    const made = { ...file, leaseId: lease.id, ofFailure: room === "failures", isPrivate };
    const owner = { ownerUserId: maker.userId, createdByCredentialId: maker.credentialId };
    const times = { createdAt: isoTime(clock.now()), expiresAt: isoTime(clock.now() + WRITING_MS) };
    // The artifact may outlive the lease's record.
    const origin = { shape: publicShape(lease.shape ?? lease.request), label: lease.label };
    const state = { pinned: false, written: false };
    const intent = this.#save({ id: newId("artifact"), ...made, ...owner, ...origin, ...times, ...state });
    try {
      this.uses.root.ensure();
      const file = join(makePrivateDir(this.uses.root.pathOf(intent.id)), "content");
      await pipeline(content, createWriteStream(file, { flags: "wx", mode: 0o600, flush: true }), { signal });
    } catch (error) {
      this.#save({ ...intent, finishedAt: clock.now() });
      throw error;
    }
    return this.#save({ ...intent, written: true, expiresAt: this.#freshExpiry() }).id;
  }

  /** A link in place of the artifact is never followed. */
  async open({ id }: ArtifactRecord): Promise<FileHandle> {
    this.uses.root.verify();
    const gone = new SimhostError("not_found", `The file of ${id} is missing, or is not a plain file.`);
    if (!isOwnDir(this.uses.root.pathOf(id))) throw gone;
    return open(join(this.uses.root.pathOf(id), "content"), constants.O_RDONLY | constants.O_NOFOLLOW).catch(() =>
      Promise.reject(gone),
    );
  }

  pin(principal: Principal, id: string, pinned: boolean): Artifact {
    if (pinned) return this.#change(principal, id, "artifact pin", { pinned });
    return this.#change(principal, id, "artifact unpin", { pinned, expiresAt: this.#freshExpiry() });
  }

  async delete(principal: Principal, id: string): Promise<Artifact> {
    const deleted = this.#change(principal, id, "artifact delete", { finishedAt: this.uses.clock.now() });
    if (isOwnDir(this.uses.root.pathOf(id))) await this.uses.root.remove(id);
    return deleted;
  }

  /** Touches only folders in the root whose record has ended. A link, or anything with no known expiry, stays. */
  async collectGarbage(): Promise<void> {
    const { store, clock } = this.uses;
    const now = clock.now();
    this.#settlePrivacy();
    const expired = store.artifacts.live().filter(({ pinned, expiresAt }) => !pinned && Date.parse(expiresAt) <= now);
    if (expired.length > 0)
      store.commit(() => expired.map((artifact) => store.artifacts.put({ ...artifact, finishedAt: now })));
    const ended = this.uses.root.entries().filter((id) => store.artifacts.get(id)?.finishedAt !== undefined);
    await tryEach(ended, (id) => this.uses.root.remove(id));
  }

  #change(principal: Principal, id: string, action: string, changes: Partial<ArtifactRecord>): ArtifactRecord {
    const { store, audit, credentials } = this.uses;
    credentials.requireMayChange(principal);
    const artifact = this.find(principal, (candidate) => candidate.id === id);
    const isOwn = artifact.ownerUserId === principal.userId;
    if (!isOwn && principal.userId !== OWNER_USER_ID)
      throw new SimhostError(
        "forbidden",
        `Only ${artifact.ownerUserId} and the host's owner may change artifact ${id}.`,
      );
    if (isOwn && changes.pinned && isInFailuresRoom(artifact))
      this.#requireQuota(principal.userId, artifact.sizeBytes, 0);
    return store.commit(() => {
      audit.record(principal, action, id);
      return store.artifacts.put({ ...artifact, ...changes });
    });
  }

  #freshExpiry(): string {
    const { clock, config } = this.uses;
    return isoTime(clock.now() + config().artifacts.keepHours * 3_600_000);
  }

  /** An artifact that release 0.4.0 wrote does not say whether it is private. Until it does, it counts as private. */
  #settlePrivacy(): void {
    const { store } = this.uses;
    const unsettled = store.artifacts.live().filter(({ isPrivate }) => isPrivate === undefined);
    if (unsettled.length === 0) return;
    store.commit(() => {
      for (const artifact of unsettled) {
        const lease = store.leases.get(artifact.leaseId);
        store.artifacts.put({ ...artifact, isPrivate: lease !== undefined && isOnPersonalDevice(lease) });
      }
    });
  }

  #ownedBy(userId: string): ArtifactRecord[] {
    return this.uses.store.artifacts.live().filter(({ ownerUserId }) => ownerUserId === userId);
  }

  #requireQuota(userId: string, sizeBytes: number, reserveBytes: number): void {
    const { quotaBytes } = this.uses.config().artifacts;
    const usedBytes = chargeOf(this.#ownedBy(userId).filter((one) => !isInFailuresRoom(one)));
    if (usedBytes + sizeBytes <= quotaBytes + reserveBytes) return;
    const margin = reserveBytes > 0 ? ` by more than ${formatBytes(reserveBytes)}` : "";
    const message = `Keeping it would exceed your quota of ${formatBytes(quotaBytes)}${margin}.`;
    const hint = "Make room with `simhost artifacts delete ID`, or ask the host's owner to raise artifacts.quotaBytes.";
    throw new SimhostError("quota_exceeded", message, hint);
  }

  /** The user's oldest failures give way to the newest. */
  #makeRoomForFailure(userId: string, sizeBytes: number): void {
    if (sizeBytes > FAILURES_BYTES)
      throw new SimhostError(
        "quota_exceeded",
        `It is larger than the ${formatBytes(FAILURES_BYTES)} kept for failures.`,
      );
    const failures = this.#ownedBy(userId).filter(isInFailuresRoom);
    let excessBytes = chargeOf(failures) + sizeBytes - FAILURES_BYTES;
    for (const oldest of failures.filter(({ written }) => written)) {
      if (excessBytes <= 0) return;
      this.#save({ ...oldest, finishedAt: this.uses.clock.now() });
      excessBytes -= chargeOf([oldest]);
    }
  }

  #save(artifact: ArtifactRecord): ArtifactRecord {
    const { store } = this.uses;
    return store.commit(() => store.artifacts.put(artifact));
  }
}
