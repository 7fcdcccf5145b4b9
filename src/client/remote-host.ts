import { stringify } from "node:querystring";
import {
  type AcquireRequest,
  type CatalogReply,
  catalogReplySchema,
  type GroupOutcome,
  type GroupRequest,
  groupOutcomeSchema,
  type Lease,
  type LeaseQuery,
  leaseListSchema,
  leaseSchema,
  leaseWithTokenSchema,
  type Outcome,
  outcomeSchema,
  type Plan,
  type Principal,
  planSchema,
  principalSchema,
  signInCodeSchema,
} from "../contract/api.ts";
import {
  type Artifact,
  type ArtifactList,
  type ArtifactQuery,
  artifactFilter,
  artifactListSchema,
  artifactSchema,
} from "../contract/artifacts.ts";
import { type Failure, type KeptEvidence, keptEvidenceSchema } from "../contract/evidence.ts";
import { nothing } from "../contract/protocol.ts";
import type { ShapeRequest } from "../contract/shape.ts";
import { type Status, statusSchema } from "../contract/status.ts";
import { type UsageQuery, type UsageReport, usageReportSchema } from "../contract/usage.ts";
import type { HostApi } from "./host-api.ts";
import { HttpsCaller } from "./https-caller.ts";

function queryText(query: object): string {
  return stringify(
    Object.fromEntries(Object.entries(query).filter(([, value]) => value !== undefined && value !== "")),
  );
}

export class RemoteHost extends HttpsCaller implements HostApi {
  me(): Promise<Principal> {
    return this.call("GET", "me", principalSchema);
  }

  async signInCode(): Promise<string> {
    return (await this.call("POST", "console/codes", signInCodeSchema, {})).code;
  }

  status(): Promise<Status> {
    return this.call("GET", "status", statusSchema);
  }

  usage(query: UsageQuery): Promise<UsageReport> {
    return this.call("GET", `usage/report?${queryText(query)}`, usageReportSchema);
  }

  catalog(): Promise<CatalogReply> {
    return this.call("GET", "catalog", catalogReplySchema);
  }

  plan(shape: ShapeRequest): Promise<Plan> {
    return this.call("POST", "plan", planSchema, { shape });
  }

  acquire(body: AcquireRequest, signal?: AbortSignal): Promise<Outcome> {
    return this.call("POST", "leases", outcomeSchema, body, signal);
  }

  acquireGroup(body: GroupRequest, signal?: AbortSignal): Promise<GroupOutcome> {
    return this.call("POST", "lease-groups", groupOutcomeSchema, body, signal);
  }

  stepAside(ticket: string, signal: AbortSignal): Promise<unknown> {
    return this.call("DELETE", `turns/${encodeURIComponent(ticket)}`, nothing, undefined, signal);
  }

  lease(leaseId: string): Promise<Lease> {
    return this.call("GET", `leases/${encodeURIComponent(leaseId)}`, leaseSchema);
  }

  leases(query: LeaseQuery): Promise<{ leases: Lease[] }> {
    return this.call("GET", `leases?${queryText(query)}`, leaseListSchema);
  }

  renew(leaseId: string, ttlMs?: number): Promise<Lease> {
    return this.call("POST", `leases/${encodeURIComponent(leaseId)}/renew`, leaseSchema, { ttlMs });
  }

  /** Renews the lease, and gets a token that works for it alone. */
  renewForToken(leaseId: string): Promise<Lease & { leaseToken?: string }> {
    return this.call("POST", `leases/${encodeURIComponent(leaseId)}/renew?leaseToken=true`, leaseWithTokenSchema, {});
  }

  release(leaseId: string, exitCode?: number): Promise<Lease> {
    const query = exitCode === undefined ? "" : `?exitCode=${exitCode}`;
    return this.call("DELETE", `leases/${encodeURIComponent(leaseId)}${query}`, leaseSchema);
  }

  cancel(lane: string): Promise<Lease> {
    return this.callUnrepeated("POST", "cancel", leaseSchema, { lane });
  }

  /** The artifacts that pass the query's filters, oldest first: one page with a `limit`, and otherwise all. */
  async artifacts(query: ArtifactQuery = {}): Promise<ArtifactList> {
    const page = await this.call("GET", `artifacts?${queryText(query)}`, artifactListSchema);
    // A host of an earlier release ignores the filters that it does not know.
    const artifacts = page.artifacts.filter(artifactFilter(query));
    if (query.limit || !page.next) return { ...page, artifacts };
    return { artifacts: [...(await this.artifacts({ ...query, before: page.next })).artifacts, ...artifacts] };
  }

  keepEvidence(leaseId: string, failure: Failure): Promise<KeptEvidence> {
    return this.call("POST", `leases/${encodeURIComponent(leaseId)}/evidence`, keptEvidenceSchema, failure);
  }

  pinArtifact(id: string, pinned: boolean): Promise<Artifact> {
    return this.call("PATCH", `artifacts/${encodeURIComponent(id)}`, artifactSchema, { pinned });
  }

  deleteArtifact(id: string): Promise<Artifact> {
    return this.callUnrepeated("DELETE", `artifacts/${encodeURIComponent(id)}`, artifactSchema);
  }
}
