import { accessSync, constants, existsSync, mkdirSync } from "node:fs";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { fileNameOf } from "../../../agent-device/client-paths.ts";
import { TRANSIENT } from "../../../client/host-api.ts";
import type { RemoteHost } from "../../../client/remote-host.ts";
import type { Artifact } from "../../../contract/artifacts.ts";
import { hasReason, messageOf, SimhostError } from "../../../contract/errors.ts";
import { EVIDENCE_TYPES, evidenceSchema } from "../../../contract/evidence.ts";
import { tryParseJson } from "../../../contract/parse.ts";
import { saveDownload } from "../../../system/fs/download.ts";
import { type Picture, renderPage, type ShownDiff, type ShownFailure } from "./page.ts";

const PAGE = "evidence.html";
/** A browser is slow to open a larger page. Further pictures are shown from their files. */
const MAX_EMBEDDED_BYTES = 48 * 2 ** 20;
/** As `bin/diff-preload.cjs` names them. */
const DIFF_NAME = /^((\d+)-\d+-(.*))\.diff\.png$/s;

/** `path` is from the folder, with forward slashes. */
type Saved = Artifact & { path: string };

/** Leases' artifacts on the user's machine: a folder for each lease, and one page about them all. */
export class ArtifactsFolder {
  readonly #dir: string;
  readonly #madeAt = Date.now();
  readonly #saved = new Map<string, Saved>();
  readonly #paths = new Set<string>();
  readonly #leaseIds = new Set<string>();
  readonly #titles = new Map<string, string>();
  /** By what could not be fetched. A later try may still get it. */
  readonly #problems = new Map<string, string>();
  #embeddedBytes = 0;

  constructor(dir: string) {
    this.#dir = resolve(dir);
    try {
      if (dir.trim() === "") throw new Error("Its name is empty.");
      mkdirSync(this.#dir, { recursive: true });
      accessSync(this.#dir, constants.W_OK);
    } catch (error) {
      const message = `Artifacts cannot be saved in the folder "${dir}". ${messageOf(error)}`;
      throw new SimhostError("invalid_request", message, "Name a folder that you can write to.");
    }
  }

  diffsOf(leaseId: string): string {
    this.#leaseIds.add(leaseId);
    return join(this.#dir, fileNameOf(leaseId), "visual-diffs");
  }

  retitle(artifactId: string, title: string): void {
    this.#titles.set(artifactId, title);
  }

  /** Fetches those of the lease's artifacts that are not here yet. What it cannot get is among the page's problems. */
  async fetch(
    host: RemoteHost,
    leaseId: string,
    isWanted: (artifact: Artifact) => boolean = (): boolean => true,
  ): Promise<void> {
    await this.#try(leaseId, `The artifacts of ${leaseId}`, async () => {
      const all = (await host.artifacts({ leaseId })).artifacts;
      for (const artifact of all.filter((one) => !this.#saved.has(one.id) && isWanted(one))) {
        const error = await this.#try(artifact.id, `${artifact.fileName} (${artifact.id})`, async () => {
          const path = this.#freePath(artifact);
          mkdirSync(join(this.#dir, dirname(path)), { recursive: true });
          await saveDownload(join(this.#dir, path), host.download(artifact.id));
          this.#saved.set(artifact.id, { ...artifact, path });
        });
        // Each of the others would wait for the host too.
        if (hasReason(error, ...TRANSIENT)) throw error;
      }
    });
  }

  async writePage(): Promise<{ page: string; failures: number; files: number; problems: string[] }> {
    const saved = [...this.#saved.values()].sort((a, b) => a.createdAt.localeCompare(b.createdAt));
    const failures: ShownFailure[] = [];
    for (const { id, path } of saved.filter(({ type }) => type === EVIDENCE_TYPES.record))
      await this.#try(id, path, async () => void failures.push(await this.#failureIn(id, path)));
    const [diffs, problems] = [await this.#diffs(), [...this.#problems.values()]];
    const page = join(this.#dir, PAGE);
    await writeFile(page, renderPage({ failures, diffs, files: saved, problems }));
    return { page, failures: failures.length + diffs.length, files: saved.length, problems };
  }

  /** Another user may have chosen the name. Some file systems ignore letter case, and CI's uploads refuse some signs. */
  #freePath({ leaseId, fileName }: Artifact): string {
    const [, name, extension = ""] =
      /^(.*?)((?:\.tar)?\.\w+)?$/s.exec(fileNameOf(fileName).replace(/[:"<>|*?]/g, "_")) ?? [];
    for (let count = 1; ; count++) {
      const path = `${fileNameOf(leaseId)}/${name || "artifact"}${count > 1 ? `-${count}` : ""}${extension}`;
      if (this.#paths.has(path.toLowerCase())) continue;
      this.#paths.add(path.toLowerCase());
      return path;
    }
  }

  /** Returns the error, if there was one. */
  async #try(key: string, what: string, work: () => Promise<void>): Promise<unknown> {
    this.#problems.delete(key);
    return work().catch((error: unknown) => {
      this.#problems.set(key, `${what} could not be fetched. ${messageOf(error)}`);
      return error;
    });
  }

  async #failureIn(id: string, path: string): Promise<ShownFailure> {
    const evidence = evidenceSchema.parse(tryParseJson(await readFile(join(this.#dir, path), "utf8")));
    const screen = this.#saved.get(evidence.screenId ?? "");
    const title = this.#titles.get(id) ?? evidence.title;
    return { ...evidence, title, picture: screen && (await this.#picture(screen.path)) };
  }

  async #diffs(): Promise<ShownDiff[]> {
    const diffs: ShownDiff[] = [];
    for (const leaseId of this.#leaseIds) {
      const [dir, from] = [this.diffsOf(leaseId), `${fileNameOf(leaseId)}/visual-diffs`];
      for (const file of existsSync(dir) ? (await readdir(dir)).sort() : []) {
        const [, stem, time, name = ""] = DIFF_NAME.exec(file) ?? [];
        if (!(Number(time) >= this.#madeAt)) continue;
        const [diff, baseline] = [`${from}/${file}`, `${from}/${stem}.baseline.png`];
        const hasBaseline = existsSync(join(this.#dir, baseline));
        diffs.push({
          name,
          diff: await this.#picture(diff),
          baseline: hasBaseline ? await this.#picture(baseline) : undefined,
        });
      }
    }
    return diffs;
  }

  async #picture(path: string): Promise<Picture> {
    if (this.#embeddedBytes > MAX_EMBEDDED_BYTES) return { path };
    const png = await readFile(join(this.#dir, path));
    this.#embeddedBytes += png.length;
    return { path, png };
  }
}
