import { createHash, type Hash } from "node:crypto";
import { createReadStream, createWriteStream, statSync } from "node:fs";
import { rm } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import type { AllocatorCaller } from "../../contract/allocator-protocol.ts";
import type { Principal } from "../../contract/api.ts";
import type { HostConfig } from "../../contract/config.ts";
import { noSuchUpload, SimhostError } from "../../contract/errors.ts";
import { formatBytes } from "../../contract/text.ts";
import { type Clock, sleep } from "../../system/async/clock.ts";
import { tryEach } from "../../system/async/try-each.ts";
import { makePrivateDir } from "../../system/fs/files.ts";
import type { Log } from "../../system/fs/log.ts";
import type { OwnedRoot } from "../../system/fs/owned-root.ts";
import type { NewId } from "../../system/ids.ts";
import { Part } from "../../system/part.ts";
import type { Upload } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import { requireDiskRoom } from "./disk.ts";

/** The engine takes nothing larger. */
const MAX_UPLOAD_BYTES = 2 * 2 ** 30;
const MAX_UPLOADS_PER_USER = 100;
const KEEP_MS = 24 * 3_600_000;
/** Time enough to run an interrupted install again, and have its upload resume. */
const KEEP_UNFINISHED_MS = 10 * 60_000;
const STALLED_MS = 5000;
const BUFFER_BYTES = 2 ** 20;
/** An upload of unknown size takes its room in steps of this much. */
const STEP_BYTES = 32 * 2 ** 20;

type Announced = Pick<Upload, "sha256" | "sizeBytes" | "fileName" | "kind">;
type Described = Pick<Announced, "fileName" | "kind"> & Partial<Announced>;

function totalBytes(uploads: Upload[]): number {
  return uploads.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
}

function damaged(): SimhostError {
  return new SimhostError("invalid_request", "The upload does not match its SHA-256.", "Run the install again.");
}

function gaveWay(): SimhostError {
  return new SimhostError("not_found", "The upload stalled, and the host has dropped it.", "Run the install again.");
}

type Uses = {
  root: OwnedRoot;
  store: DaemonStore;
  allocator: AllocatorCaller;
  clock: Clock;
  newId: NewId;
  log: Log;
  config: () => HostConfig;
};

/** Apps that users have sent. They belong to the user and not to a lease, and are found again by their hash. */
export class Uploads extends Part<Uses> {
  /** The one writer of each file. Another waits for it, and takes over if it has stalled. */
  readonly #writers = new Map<string, { controller: AbortController; done: Promise<unknown> }>();

  /** The hash of what has come so far, for as long as all of it has come through this process. */
  readonly #hashes = new Map<string, { hash: Hash; bytes: number }>();
  readonly #inUse = new Set<{ id: unknown }>();
  /** When the last bytes of each unfinished upload came. */
  readonly #heardAt = new Map<string, number>();

  /** The user's upload of these bytes: a complete one, one to resume, or a new one. */
  begin(principal: Principal, announced: Announced): Upload {
    const same = this.#twinOf(principal.userId, announced);
    if (!same) return this.#create(principal, announced);
    const complete = same.complete && this.receivedBytes(same) === same.sizeBytes;
    return this.#save({ ...same, ...announced, complete, usedAt: this.uses.clock.now() });
  }

  /** Stores a file that comes in one piece, perhaps of unknown size. If that fails, nothing of it is kept. */
  async take(
    principal: Principal,
    { fileName, kind, sizeBytes = 0, sha256 }: Described,
    body: AsyncIterable<Buffer>,
    signal: AbortSignal,
  ): Promise<Upload> {
    let upload = this.#create(principal, { fileName, kind, sizeBytes, sha256: "" });
    const hash = createHash("sha256");
    let size = 0;
    const grow = async (): Promise<void> => {
      upload = this.#grow(upload.id, size);
      await this.requireRoom(upload);
    };
    async function* counted(): AsyncGenerator<Buffer> {
      for await (const chunk of body) {
        size += chunk.length;
        if (size > upload.sizeBytes) await grow();
        hash.update(chunk);
        yield chunk;
      }
    }
    try {
      await this.requireRoom(upload);
      await this.#write(upload, counted(), signal);
      const received = { fileName, kind, sha256: hash.digest("hex"), sizeBytes: size };
      if (size === 0) throw new SimhostError("invalid_request", "The app's file is empty.");
      if (sha256 !== undefined && sha256 !== received.sha256) throw damaged();
      const [current, twin] = [this.#live(upload.id), this.#twinOf(principal.userId, received)];
      if (!twin?.complete || this.receivedBytes(twin) !== size)
        return this.#save({ ...current, ...received, complete: true, usedAt: this.uses.clock.now() });
      this.#drop([current]);
      return this.begin(principal, received);
    } catch (error) {
      this.#drop([upload]);
      throw error;
    }
  }

  /** Counts what the other uploads under way have still to write. */
  async requireRoom(upload: Upload): Promise<void> {
    const underWay = this.uses.store.uploads.live().filter(({ id }) => id === upload.id || this.#writers.has(id));
    const comingBytes = underWay.reduce((sum, one) => sum + one.sizeBytes - this.receivedBytes(one), 0);
    await requireDiskRoom(this.uses.allocator, "this upload", comingBytes);
  }

  /** Until it is disposed of, the upload of that id does not give way to others. */
  use(id: unknown): Disposable {
    const use = { id };
    this.#inUse.add(use);
    return { [Symbol.dispose]: (): void => void this.#inUse.delete(use) };
  }

  /** Another user's upload is as unknown as one that never was. */
  owned({ userId }: Principal, id: string): Upload {
    const upload = this.uses.store.uploads.findLive(id);
    if (upload?.ownerUserId === userId) return upload;
    throw noSuchUpload();
  }

  pathOf({ id }: Upload): string {
    return `${this.uses.root.pathOf(id)}/payload`;
  }

  receivedBytes(upload: Upload): number {
    return statSync(this.pathOf(upload), { throwIfNoEntry: false })?.size ?? 0;
  }

  /** Appends the body if it starts where the file ends. Otherwise it reads nothing. */
  async append(upload: Upload, offset: number, body: AsyncIterable<Buffer>, signal: AbortSignal): Promise<void> {
    await this.requireRoom(upload);
    for (let earlier = this.#writers.get(upload.id); earlier; earlier = this.#writers.get(upload.id)) {
      const before = this.receivedBytes(upload);
      await Promise.race([earlier.done, sleep(this.uses.clock, STALLED_MS, signal)]);
      if (this.receivedBytes(upload) === before) earlier.controller.abort(gaveWay());
    }
    signal.throwIfAborted();
    if (offset !== this.receivedBytes(upload)) return;

    // A copy, since a writer that was taken over may still be handed a chunk.
    const earlier = offset === 0 ? { hash: createHash("sha256"), bytes: 0 } : this.#hashes.get(upload.id);
    const hashed = earlier?.bytes === offset ? { hash: earlier.hash.copy(), bytes: offset } : undefined;
    if (hashed) this.#hashes.set(upload.id, hashed);
    else this.#hashes.delete(upload.id);
    async function* bounded(): AsyncGenerator<Buffer> {
      let size = offset;
      for await (const chunk of body) {
        size += chunk.length;
        if (size > upload.sizeBytes)
          throw new SimhostError("request_too_large", "The upload is larger than the size that the client gave.");
        if (hashed) Object.assign(hashed, { hash: hashed.hash.update(chunk), bytes: size });
        yield chunk;
      }
    }
    await this.#write(upload, bounded(), signal);
  }

  /** Bytes that do not match their hash are thrown away, so that the next try starts afresh. */
  async finish(upload: Upload, signal: AbortSignal): Promise<void> {
    if (upload.complete) return;
    if (this.receivedBytes(upload) !== upload.sizeBytes) {
      throw new SimhostError("invalid_request", "The upload is not complete.", "Run the install again to resume it.");
    }
    using _inUse = this.use(upload.id);
    const hashed = this.#hashes.get(upload.id);
    this.#hashes.delete(upload.id);
    const hash = hashed?.bytes === upload.sizeBytes ? hashed.hash : createHash("sha256");
    if (hash !== hashed?.hash)
      await pipeline(createReadStream(this.pathOf(upload), { highWaterMark: BUFFER_BYTES }), hash, { signal });
    const current = this.uses.store.uploads.get(upload.id) ?? upload;
    if (hash.digest("hex") === upload.sha256) return void this.#save({ ...current, complete: true });
    await rm(this.pathOf(upload), { force: true });
    throw damaged();
  }

  /** The record ends first. Whatever has no live record is then deleted, now or after a crash. */
  async collectGarbage(): Promise<void> {
    for (const upload of this.uses.store.uploads.live())
      if (this.#idleMs(upload) > (upload.complete ? KEEP_MS : KEEP_UNFINISHED_MS)) this.#end(upload);
    const ended = this.uses.root.entries().filter((id) => this.uses.store.uploads.get(id)?.finishedAt !== undefined);
    await tryEach(ended, (id) => this.uses.root.remove(id));
  }

  async #write(upload: Upload, body: AsyncIterable<Buffer>, signal: AbortSignal): Promise<void> {
    const { id } = this.#live(upload.id);
    this.uses.root.ensure();
    makePrivateDir(this.uses.root.pathOf(id));
    const hear = (): unknown => this.#heardAt.set(id, this.uses.clock.now());
    const controller = new AbortController();
    const stop = AbortSignal.any([signal, controller.signal]);
    async function* heard(): AsyncGenerator<Buffer> {
      for await (const chunk of body) {
        stop.throwIfAborted();
        hear();
        yield chunk;
      }
    }
    hear();
    const file = createWriteStream(this.pathOf(upload), { flags: "a", mode: 0o600, highWaterMark: BUFFER_BYTES });
    const closed = new Promise<void>((resolve) => file.once("close", resolve));
    this.#writers.set(id, { controller, done: closed.then(() => this.#writers.delete(id)) });
    await pipeline(heard, file, { signal: stop }).catch((error: unknown) => Promise.reject(stop.reason ?? error));
  }

  #live(id: string): Upload {
    const upload = this.uses.store.uploads.findLive(id);
    if (!upload) throw gaveWay();
    return upload;
  }

  #ownedBy(userId: string): Upload[] {
    return this.uses.store.uploads.live().filter(({ ownerUserId }) => ownerUserId === userId);
  }

  #twinOf(userId: string, { sha256, sizeBytes }: Announced): Upload | undefined {
    const twins = this.#ownedBy(userId).filter((one) => one.sha256 === sha256 && one.sizeBytes === sizeBytes);
    return twins.find(({ complete }) => complete) ?? twins[0];
  }

  #idleMs({ id, usedAt }: Upload): number {
    return this.uses.clock.now() - Math.max(usedAt, this.#heardAt.get(id) ?? 0);
  }

  #create({ userId, credentialId }: Principal, announced: Announced): Upload {
    this.#makeRoom(this.#ownedBy(userId), announced.sizeBytes);
    return this.#save({
      ...announced,
      id: this.uses.newId("upload"),
      ownerUserId: userId,
      createdByCredentialId: credentialId,
      complete: false,
      usedAt: this.uses.clock.now(),
    });
  }

  /** Other uploads give way only to bytes that have come. The rest of the step is taken if it is free. */
  #grow(id: string, neededBytes: number): Upload {
    const upload = this.#live(id);
    const others = this.#ownedBy(upload.ownerUserId).filter((other) => other.id !== id);
    const freeBytes = this.#makeRoom(others, neededBytes);
    const sizeBytes = Math.min(neededBytes + Math.min(STEP_BYTES, Math.floor(freeBytes / 2)), MAX_UPLOAD_BYTES);
    return this.#save({ ...upload, sizeBytes });
  }

  /**
   * Abandoned uploads give way first, and then the least recently used. One that is being sent or installed stays.
   * Returns how much of the quota is then left.
   */
  #makeRoom(own: Upload[], sizeBytes: number): number {
    if (sizeBytes > MAX_UPLOAD_BYTES)
      throw new SimhostError("request_too_large", `An upload may be at most ${formatBytes(MAX_UPLOAD_BYTES)}.`);
    const { quotaBytes } = this.uses.config().uploads;
    const isAbandoned = (upload: Upload): boolean => !upload.complete && this.#idleMs(upload) > STALLED_MS;
    const mayGo = (upload: Upload): boolean =>
      ![...this.#inUse].some(({ id }) => id === upload.id) && (!this.#writers.has(upload.id) || isAbandoned(upload));
    const kept = own.toSorted((a, b) => Number(isAbandoned(a)) - Number(isAbandoned(b)) || b.usedAt - a.usedAt);
    while (kept.length >= MAX_UPLOADS_PER_USER || totalBytes(kept) + sizeBytes > quotaBytes) {
      const next = kept.findLastIndex(mayGo);
      if (next < 0) {
        throw new SimhostError(
          "quota_exceeded",
          `This upload would exceed your quota of ${formatBytes(quotaBytes)} and ${MAX_UPLOADS_PER_USER} files.`,
          "Let your other uploads finish, or ask the host's owner to raise uploads.quotaBytes.",
        );
      }
      kept.splice(next, 1);
    }
    if (kept.length < own.length) this.#drop(own.filter((upload) => !kept.includes(upload)));
    return quotaBytes - totalBytes(kept) - sizeBytes;
  }

  #drop(uploads: Upload[]): void {
    for (const upload of uploads) this.#end(upload);
    this.collectGarbage().catch((err: unknown) => this.uses.log.warn({ err }, "old uploads were not deleted"));
  }

  #end(upload: Upload): void {
    this.#save({ ...upload, finishedAt: this.uses.clock.now() });
    this.#writers.get(upload.id)?.controller.abort(gaveWay());
    this.#hashes.delete(upload.id);
    this.#heardAt.delete(upload.id);
  }

  #save(upload: Upload): Upload {
    return this.uses.store.commit(() => this.uses.store.uploads.put(upload));
  }
}
