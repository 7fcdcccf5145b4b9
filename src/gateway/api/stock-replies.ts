/** The stock client's calls as a gateway passes them on, and the few replies that it makes itself. */

import { stockErrorReply } from "../../agent-device/public-wire.ts";
import { shortened } from "../../agent-device/replies.ts";
import { type Fields, StockError } from "../../agent-device/wire.ts";
import { httpStatusOf, type SimhostError, toProblem } from "../../contract/errors.ts";
import { isRecord, tryParseJson } from "../../contract/parse.ts";
import type { Reply } from "../../system/net/dispatch.ts";
import { readBody } from "../../system/net/http.ts";

const MAX_READ_BYTES = 2 ** 20;

export type Envelope = { id?: string | number | null; method: string; params: Fields };

function withoutToken(fields: unknown): unknown {
  return isRecord(fields) ? { ...fields, token: undefined } : fields;
}

/** The client repeats its token in the body, and no host may see it. */
export function bodyOf({ id, method, params }: Envelope): string {
  const sent = { ...params, token: undefined, flags: withoutToken(params.flags), meta: withoutToken(params.meta) };
  return JSON.stringify({ jsonrpc: "2.0", id, method, params: sent }, (name, value: unknown) =>
    name === "daemonAuthToken" ? undefined : value,
  );
}

function jsonReply(statusCode: number, body: unknown): Reply {
  return {
    statusCode,
    headers: { "content-type": "application/json" },
    body: [Buffer.from(JSON.stringify(body))],
  };
}

export function success({ id = null }: Envelope, data: Fields): Reply {
  return jsonReply(200, { result: { ok: true, data }, jsonrpc: "2.0", id });
}

export function failure({ id = null }: Envelope, error: SimhostError): Reply {
  const { status, body } = stockErrorReply(id, {
    ...toProblem(error),
    details: error instanceof StockError ? error.details : undefined,
  });
  return jsonReply(status, "error" in body ? { ...body, error: shortened(body.error) } : body);
}

/** The host has no lease in the call's lane, and has done nothing. */
export function isMisdirected({ statusCode }: Reply): boolean {
  return statusCode === httpStatusOf("placement_closed");
}

/** Reads a short reply to a call that asked for no progress. Without `data` it is an error, and `reply` has it whole. */
export async function read({ statusCode, body }: Reply): Promise<{ data?: Fields; reply: Reply }> {
  const whole = tryParseJson(await readBody(body, MAX_READ_BYTES));
  const data = isRecord(whole) && isRecord(whole.result) && isRecord(whole.result.data) ? whole.result.data : undefined;
  return { data, reply: jsonReply(statusCode, whole ?? {}) };
}
