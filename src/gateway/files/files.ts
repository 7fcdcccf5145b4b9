import type { StockRequest } from "../../api/http/backend.ts";
import type { Principal } from "../../contract/api.ts";
import { SimhostError } from "../../contract/errors.ts";
import { type FeedUses, HostFeed } from "../history/host-feed.ts";
import type { Leases } from "../history/leases.ts";
import type { HostView } from "../hosts/fleet.ts";
import type { StockReply } from "../hosts/host-link.ts";
import { ARTIFACT_FEED, type ArtifactsPage } from "./artifact-feed.ts";
import { Artifacts } from "./artifacts.ts";
import { Uploads } from "./uploads.ts";

/** The fleet's files. All are on hosts, and pass through the gateway as streams. */
export class Files {
  readonly artifacts: Artifacts;
  readonly #feed: HostFeed<ArtifactsPage>;
  readonly #uploads: Uploads;

  constructor({ database, fleet, leases, loops, clock }: FeedUses & { leases: Leases }) {
    this.#feed = new HostFeed({ database, fleet, loops, clock, feed: ARTIFACT_FEED });
    this.artifacts = new Artifacts({ database, fleet, leases, feed: this.#feed, loops });
    this.#uploads = new Uploads({ database, fleet, leases, loops, clock });
  }

  start(): void {
    for (const part of [this.#feed, this.artifacts, this.#uploads]) part.start();
  }

  /** Serves every route of the stock client but `/rpc`. */
  async relay(request: StockRequest, signal: AbortSignal): Promise<StockReply> {
    const [path = ""] = request.path.split("?");
    const [area, first = "", second = ""] = path.split("/").slice(1).map(decodeURIComponent);
    if (area === "artifacts") return this.artifacts.download(request, first, signal);
    if (area === "sessions") return this.artifacts.diagnostics(request, first, signal);
    if (first === "preflight") return this.#uploads.preflight(request, signal);
    if (first === "direct") return this.#uploads.carryOn(request, second, signal);
    if (first === "finalize") return this.#uploads.finalize(request, signal);
    if (first === "whole") return this.#uploads.takeWhole(request, signal);
    throw new SimhostError("not_found", "There is no such route.");
  }

  /** Throws unless a host has all of this upload of the user's. */
  requireUpload(principal: Principal, uploadId: string, signal: AbortSignal): Promise<void> {
    return this.#uploads.requireComplete(principal, uploadId, signal);
  }

  /** Returns the upload's id on that host. */
  bringTo(principal: Principal, uploadId: string, host: HostView, signal?: AbortSignal): Promise<string> {
    return this.#uploads.bringTo(principal, uploadId, host, signal);
  }
}
