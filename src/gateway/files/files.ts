import type { StockRequest } from "../../api/http/backend.ts";
import type { Principal } from "../../contract/api.ts";
import { SimhostError } from "../../contract/errors.ts";
import { Part } from "../../system/part.ts";
import type { FeedUses } from "../history/host-feed.ts";
import type { Leases } from "../history/leases.ts";
import type { HostView } from "../hosts/fleet.ts";
import type { StockReply } from "../hosts/host-link.ts";
import { Artifacts } from "./artifacts.ts";
import { Uploads } from "./uploads.ts";

/** The fleet's files. All are on hosts, and pass through the gateway as streams. */
export class Files extends Part<FeedUses & { leases: Leases }> {
  readonly artifacts = new Artifacts(this.uses);
  readonly #uploads = new Uploads(this.uses);

  start(): void {
    this.artifacts.start();
    this.#uploads.start();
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
