/** The `/v1` routes. Each asserts the principal and passes the call on; the backend decides. */

import * as z from "zod";
import {
  acquireRequestSchema,
  askedShapeSchema,
  catalogReplySchema,
  exitCodeSchema,
  groupOutcomeSchema,
  groupRequestSchema,
  laneSchema,
  leaseListSchema,
  leaseQuerySchema,
  leaseSchema,
  leaseWithTokenSchema,
  outcomeWithTokenSchema,
  planSchema,
  principalSchema,
  rejectedSchema,
  ticketSchema,
  ttlSchema,
} from "../../contract/api.ts";
import { artifactListSchema, artifactQuerySchema, artifactSchema } from "../../contract/artifacts.ts";
import { AS_PROMISED } from "../../contract/daemon-protocol.ts";
import { httpStatusOf } from "../../contract/errors.ts";
import { failureSchema, keptEvidenceSchema } from "../../contract/evidence.ts";
import { statusQuerySchema, statusSchema } from "../../contract/status.ts";
import { usageQuerySchema, usageReportSchema, usageSchema } from "../../contract/usage.ts";
import { randomId } from "../../system/ids.ts";
import { abortOnAbandon } from "../../system/net/http.ts";
import type { LeaseTokens } from "../tokens/lease-tokens.ts";
import type { App } from "./app.ts";
import type { Backend } from "./backend.ts";
import { KEEP_ALIVE_MS, streamEvents } from "./event-stream.ts";

export const idParams = z.object({ id: z.string().max(200) });
const tokenQuery = z.object({
  leaseToken: z.stringbool().optional().describe("Adds to the answer a token that works for this lease alone."),
});
const releaseQuery = z.object({
  exitCode: exitCodeSchema.optional().describe("That of the job which used the lease. The ended lease keeps it."),
});
const cursorSchema = z.coerce.number().int().nonnegative().optional();
const heartbeatSchema = z.coerce
  .number()
  .int()
  .min(1000)
  .max(KEEP_ALIVE_MS)
  .optional()
  .describe("The longest that the stream stays silent.");

type Replies<T> = { 200: T; "4xx": typeof rejectedSchema; "5xx": typeof rejectedSchema };

/** A route's options, from which its validation and its entry in /v1/openapi.json both come. */
export function documented<T, Input>(
  summary: string,
  ok: T,
  input: Input,
): { schema: Input & { summary: string; response: Replies<T> } } {
  return { schema: { ...input, summary, response: { 200: ok, "4xx": rejectedSchema, "5xx": rejectedSchema } } };
}

export function addApiRoutes(app: App, backend: Backend, leaseTokens: LeaseTokens): void {
  app.get("/v1/me", documented("Who the token belongs to", principalSchema, {}), ({ principal }) => principal);

  app.get(
    "/v1/status",
    documented("Capacity, leases and devices", statusSchema, { querystring: statusQuerySchema }),
    ({ principal, query }) => backend.call("status", { principal, ...query }, AS_PROMISED),
  );

  app.get("/v1/catalog", documented("Models and runtimes", catalogReplySchema, {}), ({ principal }) =>
    backend.call("catalog", { principal }, AS_PROMISED),
  );

  app.post(
    "/v1/plan",
    documented("Resolve a shape without taking a device", planSchema, {
      body: z.strictObject({ shape: askedShapeSchema }),
    }),
    async ({ principal, body }, reply) => {
      const plan = await backend.call("plan", { principal, shape: body.shape }, AS_PROMISED);
      if (plan.outcome === "rejected") reply.statusCode = httpStatusOf(plan.reason);
      return plan;
    },
  );

  app.post(
    "/v1/leases",
    documented("Ask for a device", outcomeWithTokenSchema, { body: acquireRequestSchema, querystring: tokenQuery }),
    async ({ principal, body, query }, reply) => {
      const options = { ...AS_PROMISED, signal: abortOnAbandon(reply.raw).signal };
      const outcome = await backend.acquire({ principal, request: body }, options);
      if (outcome.outcome === "rejected") reply.statusCode = outcome.reason === "service_restarting" ? 503 : 409;
      if (!query.leaseToken || !("lease" in outcome)) return outcome;
      return { ...outcome, leaseToken: leaseTokens.issue({ ...principal, leaseId: outcome.lease.id }) };
    },
  );

  app.post(
    "/v1/lease-groups",
    documented("Ask for several devices, all or none", groupOutcomeSchema, { body: groupRequestSchema }),
    async ({ principal, body }, reply) => {
      const options = { ...AS_PROMISED, signal: abortOnAbandon(reply.raw).signal };
      // With a key, repeating the call after a restart of the daemon takes no second group.
      const request = { ...body, attemptKey: body.attemptKey ?? randomId("lane") };
      const outcome = await backend.call("acquireGroup", { principal, request }, options);
      if (outcome.outcome === "rejected") reply.statusCode = outcome.reason === "service_restarting" ? 503 : 409;
      return outcome;
    },
  );

  app.delete(
    "/v1/turns/:ticket",
    documented("Stop waiting, and hold up nobody", z.object({}), { params: z.object({ ticket: ticketSchema }) }),
    ({ principal, params }) => backend.call("stepAside", { principal, ticket: params.ticket }, AS_PROMISED),
  );

  const querystring = leaseQuerySchema.extend({ ended: z.stringbool().optional().describe("Adds ended leases.") });
  app.get("/v1/leases", documented("The team's leases", leaseListSchema, { querystring }), ({ principal, query }) =>
    backend.call("leases", { principal, ...query }, AS_PROMISED),
  );

  app.get(
    "/v1/leases/:id",
    documented("One lease, live or ended", leaseSchema, { params: idParams }),
    ({ principal, params }) => backend.call("lease", { principal, leaseId: params.id }, AS_PROMISED),
  );

  const renewal = z.strictObject({ ttlMs: ttlSchema.optional() }).nullish();
  app.post(
    "/v1/leases/:id/renew",
    documented("Restart a lease's idle limit", leaseWithTokenSchema, {
      params: idParams,
      body: renewal,
      querystring: tokenQuery,
    }),
    async ({ principal, params, body, query }) => {
      const lease = await backend.call("renew", { principal, leaseId: params.id, ttlMs: body?.ttlMs }, AS_PROMISED);
      return query.leaseToken
        ? { ...lease, leaseToken: leaseTokens.issue({ ...principal, leaseId: lease.id }) }
        : lease;
    },
  );

  app.delete(
    "/v1/leases/:id",
    documented("Release a lease", leaseSchema, { params: idParams, querystring: releaseQuery }),
    ({ principal, params, query }) => backend.call("release", { principal, leaseId: params.id, ...query }, AS_PROMISED),
  );

  app.post(
    "/v1/cancel",
    documented("End whatever a lane holds or awaits", leaseSchema, { body: z.strictObject({ lane: laneSchema }) }),
    ({ principal, body }) => backend.call("cancel", { principal, lane: body.lane }, AS_PROMISED),
  );

  app.get(
    "/v1/events",
    {
      schema: {
        summary: "Server-sent events, from now or from a sequence number",
        querystring: z.object({ after: cursorSchema, heartbeatMs: heartbeatSchema }),
        headers: z.looseObject({ "last-event-id": cursorSchema }),
      },
    },
    ({ principal, query, headers }, reply) =>
      streamEvents(backend, principal, { ...query, after: headers["last-event-id"] ?? query.after }, reply),
  );

  app.get(
    "/v1/artifacts",
    documented("The team's artifacts, a page at a time. Each downloads from /artifacts/{id}", artifactListSchema, {
      querystring: artifactQuerySchema.extend({
        choices: z.stringbool().optional().describe("Adds the users, types and leases that have artifacts."),
      }),
    }),
    ({ principal, query }) => backend.call("artifacts", { principal, ...query }, AS_PROMISED),
  );

  app.post(
    "/v1/leases/:id/evidence",
    documented("Keep the evidence of a failure on your lease, as artifacts", keptEvidenceSchema, {
      params: idParams,
      body: failureSchema.strict(),
    }),
    ({ principal, params, body }) =>
      backend.call("keepEvidence", { principal, leaseId: params.id, failure: body }, AS_PROMISED),
  );

  const pinning = z.strictObject({ pinned: z.boolean() });
  app.patch(
    "/v1/artifacts/:id",
    documented("Pin or unpin an artifact", artifactSchema, { params: idParams, body: pinning }),
    ({ principal, params, body }) =>
      backend.call("pinArtifact", { principal, artifactId: params.id, ...body }, AS_PROMISED),
  );

  app.delete(
    "/v1/artifacts/:id",
    documented("Delete an artifact", artifactSchema, { params: idParams }),
    ({ principal, params }) => backend.call("deleteArtifact", { principal, artifactId: params.id }, AS_PROMISED),
  );

  app.get("/v1/usage", documented("Leases and refusals over the last day", usageSchema, {}), ({ principal }) =>
    backend.call("usage", { principal }, AS_PROMISED),
  );

  app.get(
    "/v1/usage/report",
    documented("Who held devices, who waited, and when the host was full", usageReportSchema, {
      querystring: usageQuerySchema,
    }),
    ({ principal, query }) => backend.call("usageReport", { principal, ...query }, AS_PROMISED),
  );

  app.get(
    "/v1/devices/:id/screen",
    { schema: { summary: "A PNG of a device's screen, by its name. It renews no lease", params: idParams } },
    async ({ principal, params }, reply) => {
      const { pngBase64 } = await backend.call("screen", { principal, deviceId: params.id }, AS_PROMISED);
      return reply.type("image/png").header("cache-control", "no-store").send(Buffer.from(pngBase64, "base64"));
    },
  );

  app.get("/metrics", { schema: { summary: "Metrics, in Prometheus's text format" } }, async ({ principal }, reply) => {
    const { text } = await backend.call("metrics", { principal }, AS_PROMISED);
    return reply.type("text/plain; version=0.0.4; charset=utf-8").send(text);
  });

  app.get("/v1/openapi.json", { schema: { hide: true } }, () => app.swagger());
}
