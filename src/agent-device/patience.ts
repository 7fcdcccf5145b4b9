/** What a request of the stock client can bear when the host is away. The client itself never tries again. */

import { isRecord, textOf, tryParseJson } from "../contract/parse.ts";
import { timeoutOf } from "./commands.ts";
import { publicMethodOf } from "./public-wire.ts";

const ALLOCATE_MS = 330_000;
const CALL_MS = 90_000;
const TRANSFER_MS = 300_000;
const TICKET_MS = 30_000;
const DIAGNOSTICS_MS = 10_000;

/** `limitMs` is when the client gives up. */
export type Patience = { limitMs: number; isSafeToRepeat: boolean };

function patienceOfCall(call: unknown): Patience {
  const { method, params } = isRecord(call) ? call : {};
  const name = publicMethodOf(method);
  if (name?.startsWith("lease."))
    return { limitMs: name === "lease.allocate" ? ALLOCATE_MS : CALL_MS, isSafeToRepeat: true };
  const { command, flags } = isRecord(params) ? params : {};
  const limitMs = timeoutOf({ command: textOf(command), flags: isRecord(flags) ? flags : {} }, CALL_MS);
  return { limitMs, isSafeToRepeat: false };
}

/** A body that is not text is a stream, and can be read only once. */
export function patienceOf({ method, path, body }: { method: string; path: string; body?: unknown }): Patience {
  if (method === "GET")
    return { limitMs: path.startsWith("/sessions/") ? DIAGNOSTICS_MS : CALL_MS, isSafeToRepeat: true };
  if (typeof body !== "string") return { limitMs: TRANSFER_MS, isSafeToRepeat: false };
  return path === "/rpc" ? patienceOfCall(tryParseJson(body)) : { limitMs: TICKET_MS, isSafeToRepeat: true };
}
