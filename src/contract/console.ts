/** The console's addresses, and how a browser signs in without a token. The console loads this, so it imports nothing. */

export const CODES_ROUTE = "/v1/console/codes";
export const SESSION_ROUTE = "/v1/console/session";
export const DEVICE_PAGE_ROUTE = "/leases/:id";

/** Its entry in the audit is about the token that the session stands for. */
export const SIGN_IN_ACTION = "console sign in";

/** docs/console.md states these. A code must outlast a look at the browser's certificate warning. */
export const SIGN_IN_LIMITS = { codeMs: 120_000, sessionMs: 7 * 24 * 3_600_000, perToken: 32 } as const;

/** The path of a lease's device page, or without a lease that of the overview. */
export function pagePath(leaseId?: string): string {
  return leaseId === undefined ? "/" : DEVICE_PAGE_ROUTE.replace(":id", () => encodeURIComponent(leaseId));
}

/** A browser sends no fragment to a server, so the code reaches no proxy's log. */
export function withCode(pageUrl: string, code: string): string {
  return `${pageUrl}#code=${code}`;
}

export function codeIn(fragment: string): string | undefined {
  return /^#code=(\w+)/.exec(fragment)?.[1];
}
