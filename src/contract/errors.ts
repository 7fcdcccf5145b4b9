import { type RestrictedRole, WHAT_A_ROLE_ALLOWS } from "./roles.ts";

/** An error as it crosses a socket, an HTTP reply or `--json` output. */
export type Problem = { reason: string; message: string; hint?: string };

/** An expected failure: a snake_case reason for programs, and the cause and next step for people. */
export class SimhostError extends Error {
  override readonly name: string = "SimhostError";
  readonly reason: string;
  readonly hint: string | undefined;

  constructor(reason: string, message: string, hint?: string) {
    super(message);
    this.reason = reason;
    this.hint = hint;
  }

  static from({ reason, message, hint }: Problem): SimhostError {
    return new SimhostError(reason, message, hint);
  }
}

export function hasReason(error: unknown, ...reasons: string[]): error is SimhostError {
  return error instanceof SimhostError && reasons.includes(error.reason);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Cuts the middle out of a long text, so that a refusal that quotes its input stays short. */
export function clip(text: string, maxLength = 1000): string {
  if (text.length <= maxLength) return text;
  return `${text.slice(0, maxLength / 2)}…${text.slice(1 - maxLength / 2)}`.toWellFormed();
}

const SQLITE_FULL = 13;

function isDiskFull(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  if ("errcode" in error) return error.errcode === SQLITE_FULL;
  return "code" in error && (error.code === "ENOSPC" || error.code === "EDQUOT");
}

/** Unexpected errors may quote host paths, so their text stays in the log and out of replies. */
export function toProblem(error: unknown): Problem {
  if (error instanceof SimhostError) return { reason: error.reason, message: error.message, hint: error.hint };
  if (isDiskFull(error))
    return {
      reason: "disk_low",
      message: "The host's disk is full.",
      hint: "The host's owner should free some space.",
    };
  return {
    reason: "internal_error",
    message: "The host hit an unexpected error.",
    hint: "Its owner can find the cause in the logs folder of SIMHOST_HOME.",
  };
}

const HTTP_STATUS: Record<string, number> = {
  limit_exceeded: 409,
  invalid_request: 400,
  unauthorized: 401,
  authorization_revoked: 401,
  forbidden: 403,
  not_found: 404,
  lease_not_found: 404,
  request_timeout: 408,
  request_too_large: 413,
  placement_closed: 421,
  too_many_requests: 429,
  headers_too_large: 431,
  too_many_failed_logins: 429,
  internal_error: 500,
  outcome_unknown: 502,
  service_restarting: 503,
  database_unavailable: 503,
  host_unreachable: 503,
};

export function httpStatusOf(reason: string): number {
  return HTTP_STATUS[reason] ?? 409;
}

export function beyondRole(role: RestrictedRole): SimhostError {
  const hint = "For more, ask the host's owner to run `simhost tokens create YOUR_NAME`.";
  return new SimhostError("forbidden", `This is a ${role} token, which ${WHAT_A_ROLE_ALLOWS[role]}.`, hint);
}

export function beyondLeaseToken(leaseId: string): SimhostError {
  const hint = "`simhost run` gives its command such a token. For anything else, use your own token, outside the run.";
  return new SimhostError("forbidden", `This token works only for lease ${leaseId}.`, hint);
}

export function noSuchLease(leaseId: string): SimhostError {
  return new SimhostError("lease_not_found", `There is no lease ${leaseId}.`, "`simhost status` lists the leases.");
}

export function emptyLane(lane: string): SimhostError {
  return new SimhostError("lease_not_found", `Your lane ${lane} holds no lease.`, "`simhost status` lists the lanes.");
}

export function noSuchDevice(): SimhostError {
  return new SimhostError("not_found", "No such device is running.");
}

export function noSuchUpload(): SimhostError {
  return new SimhostError("not_found", "There is no such upload.", "Run the install again.");
}
