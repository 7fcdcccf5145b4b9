/** The part of the stock wire that the front end needs: what is public, and how the client expects to hear "no". */

import { clip, type Problem, SimhostError } from "../contract/errors.ts";
import { isRecord, textOf } from "../contract/parse.ts";

/** Any version but 2 stops the client. With an `instanceId` it asks once for each run, not once for each call. */
export const STOCK_HEALTH = {
  ok: true,
  service: "simhost",
  version: "1",
  rpcProtocolVersion: 2,
  instanceId: "simhost",
};

export const STOCK_ROUTES = [
  { method: "POST", url: "/rpc" },
  { method: "GET", url: "/artifacts/:artifactId" },
  { method: "GET", url: "/sessions/:session/requests/:requestId/diagnostics" },
  { method: "POST", url: "/upload" },
  { method: "POST", url: "/upload/preflight" },
  { method: "PUT", url: "/upload/direct/:uploadId" },
  { method: "POST", url: "/upload/finalize" },
] as const;

/** The routes whose body is an app. */
export const UPLOAD_ROUTES = ["/upload", "/upload/direct/:uploadId"];

const PUBLIC_METHODS = ["command", "lease.allocate", "lease.heartbeat", "lease.release"] as const;
type PublicMethod = (typeof PUBLIC_METHODS)[number];

export function publicMethodOf(method: unknown): PublicMethod | undefined {
  return PUBLIC_METHODS.find((name) => method === `agent_device.${name}` || method === `agent-device.${name}`);
}

export function requirePublicMethod(method: string): PublicMethod {
  const name = publicMethodOf(method);
  if (name) return name;
  throw new SimhostError("forbidden", `The method ${method} is not available through this host.`);
}

export function isPublicRpc(body: unknown): boolean {
  return isRecord(body) && publicMethodOf(body.method) !== undefined;
}

/** The device command in a JSON-RPC call. Every other request of the stock client is safe to repeat. */
export function commandIn(body: unknown): string | undefined {
  if (!isRecord(body) || publicMethodOf(body.method) !== "command" || !isRecord(body.params)) return undefined;
  return textOf(body.params.command).slice(0, 100);
}

/** A ticket leads back to the address that the client used, with the client's own token and never an engine's. */
export function completeTicket(preflightReply: unknown, origin: string, authorization: string | undefined): unknown {
  if (!isRecord(preflightReply) || !isRecord(preflightReply.upload)) return preflightReply;
  const headers = { authorization, "content-type": "application/octet-stream" };
  return { ...preflightReply, upload: { url: `${origin}${preflightReply.upload.url}`, headers } };
}

/** The headers that describe a one-shot upload, as the query in which they travel on. */
export function oneShotQuery(headers: Record<string, unknown>): URLSearchParams {
  const fields = {
    fileName: headers["x-artifact-filename"],
    artifactType: headers["x-artifact-type"],
    sha256: headers["x-artifact-hash"],
    algorithm: headers["x-artifact-hash-algorithm"],
    sizeBytes: headers["content-length"],
  };
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  return new URLSearchParams(given.map(([name, value]): [string, string] => [name, String(value).slice(0, 300)]));
}

/** By our reason: the stock error code and its HTTP status. */
const STOCK_CODES: Record<string, [code: string, status: number]> = {
  invalid_request: ["INVALID_ARGS", 400],
  request_too_large: ["INVALID_ARGS", 413],
  quota_exceeded: ["INVALID_ARGS", 413],
  session_required: ["INVALID_ARGS", 400],
  lane_conflict: ["INVALID_ARGS", 400],
  unauthorized: ["UNAUTHORIZED", 401],
  authorization_revoked: ["UNAUTHORIZED", 401],
  too_many_failed_logins: ["UNAUTHORIZED", 429],
  too_many_requests: ["COMMAND_FAILED", 429],
  forbidden: ["UNAUTHORIZED", 403],
  not_found: ["COMMAND_FAILED", 404],
  lease_not_found: ["SESSION_NOT_FOUND", 404],
  unsupported: ["UNSUPPORTED_OPERATION", 400],
  device_unavailable: ["DEVICE_NOT_FOUND", 409],
  managed_identity: ["DEVICE_NOT_FOUND", 409],
  preparation_required: ["DEVICE_NOT_FOUND", 409],
  platform_unavailable: ["UNSUPPORTED_PLATFORM", 409],
  simulator_capacity: ["DEVICE_IN_USE", 409],
  service_restarting: ["COMMAND_FAILED", 503],
  database_unavailable: ["COMMAND_FAILED", 503],
  placement_closed: ["COMMAND_FAILED", 421],
  host_unreachable: ["COMMAND_FAILED", 503],
  outcome_unknown: ["COMMAND_FAILED", 502],
};

const STOCK_REASONS: Record<string, string> = { simulator_capacity: "simulator-capacity", disk_low: "disk-low" };
const RETRIABLE = [
  "simulator_capacity",
  "pressure",
  "booting",
  "service_restarting",
  "host_unreachable",
  "database_unavailable",
  "inventory_unavailable",
  "too_many_requests",
];

export type StockProblem = Problem & { details?: Record<string, unknown> };

export function stockErrorReply(id: unknown, problem: StockProblem): { status: number; body: object } {
  const [reason, message, hint] = [problem.reason, clip(problem.message), problem.hint];
  const [code, status] = STOCK_CODES[reason] ?? ["COMMAND_FAILED", 500];
  const details = { reason: STOCK_REASONS[reason] ?? reason, ...problem.details };
  const passes = RETRIABLE.includes(reason) || problem.details?.retryAfterMs !== undefined;
  // `dispatched` is the stock client's own word for whether a command may have reached the device.
  const retriable = passes && problem.details?.dispatched !== "unknown";
  const data = { code, message, hint, retriable, details };
  return { status, body: { jsonrpc: "2.0", id: id ?? null, error: { code: -32000, message, data } } };
}
