/** Rewrites an engine's reply in the client's terms: its session, its device, and no path on the host. */

import { clip } from "../contract/errors.ts";
import { isRecord } from "../contract/parse.ts";
import { ENGINE_SESSION, WEB_DEVICE_ID } from "./confine.ts";
import { type Fields, type LeaseFacts, stockIdOf } from "./wire.ts";

const HOST_PATH_FIELDS = ["sessionStateDir", "runnerLogPath", "requestLogPath", "eventLogPath", "logPath", "claimedBy"];
const HIDDEN = "<host>";
const MAX_ERROR_TEXT = 8000;

/** The browser has one word for every connection that its proxy refuses or cannot make. */
const PROXY_HINT =
  "The host could not reach that address. To open a server on your own machine, add `--reverse PORT` to `simhost run` or `simhost connect`, use localhost:PORT, and check that the server runs. The host's own machine is blocked unless its owner sets web.allowLoopback.";

/** The engine's own advice, to install its browser, is no use to a remote user. */
const BROWSER_HINT = "If the page has crashed or hangs, `open` it again.";

export type Translate = (text: string) => string;

/**
 * Hides the host's paths in a text. A path in `clientPaths` is replaced with its counterpart on the client's machine.
 * It is one pass, longest path first, so a client's path is never mistaken for one of the host's.
 */
export function translatePaths(hostPaths: readonly string[], clientPaths = new Map<string, string>()): Translate {
  const paths = [...hostPaths, ...clientPaths.keys()];
  return (text) => {
    const named = paths.filter((path) => text.includes(path)).sort((a, b) => b.length - a.length);
    if (named.length === 0) return text;
    return text.replace(new RegExp(named.map(RegExp.escape).join("|"), "g"), (path) => clientPaths.get(path) ?? HIDDEN);
  };
}

/** For errors and logs. Elsewhere a path as common as /usr/bin/node is the device's own text. */
export function hideProgram(text: string): string {
  return text.replaceAll(process.execPath, "node");
}

function rewriteFields(fields: Fields, lease: LeaseFacts, translate: Translate): Fields {
  const inside = "code" in fields ? (text: string): string => hideProgram(translate(text)) : translate;
  const rewritten: Fields = {};
  for (const [name, value] of Object.entries(fields)) {
    if (HOST_PATH_FIELDS.includes(name)) continue;
    // The client saves a file at its `localPath`, which is the client's own path.
    rewritten[name] = name === "localPath" ? value : rewriteReply(value, lease, inside);
  }
  if (rewritten.session === ENGINE_SESSION) rewritten.session = lease.lane;
  if (rewritten.code && String(rewritten.message).includes("ERR_SOCKS_CONNECTION_FAILED")) rewritten.hint = PROXY_HINT;
  if (String(rewritten.hint).includes("agent-device web setup")) rewritten.hint = BROWSER_HINT;
  if (rewritten.id !== undefined && [WEB_DEVICE_ID, lease.access?.id].includes(String(rewritten.id))) {
    rewritten.id = stockIdOf(lease);
    for (const name of ["device", "name"])
      if (typeof rewritten[name] === "string") rewritten[name] = lease.shape?.deviceType;
  }
  return rewritten;
}

/** An engine's error may quote the whole of what it was sent. */
export function shortened(error: unknown): unknown {
  if (typeof error === "string") return clip(error, MAX_ERROR_TEXT);
  if (Array.isArray(error)) return error.map(shortened);
  if (!isRecord(error)) return error;
  return Object.fromEntries(Object.entries(error).map(([name, value]) => [name, shortened(value)]));
}

export function rewriteReply(value: unknown, lease: LeaseFacts, translate: Translate): unknown {
  if (typeof value === "string") return translate(value);
  if (Array.isArray(value)) return value.map((item) => rewriteReply(item, lease, translate));
  return isRecord(value) ? rewriteFields(value, lease, translate) : value;
}
