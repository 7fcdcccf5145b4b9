import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { SimhostError, toProblem } from "../contract/errors.ts";
import { isRecord } from "../contract/parse.ts";
import type { Caller, Protocol } from "../contract/protocol.ts";
import type { Home } from "./paths.ts";

/** The fields that may quote a tool. Lanes and labels are users' own text, and stay as they are. */
const PROSE_FIELDS = ["message", "hint", "problem", "reason", "warnings", "notice"];

/** What a home holds. An error may name one of these because it is missing. */
const HOME_ENTRIES = "allocator artifacts engines logs releases run secrets state tls uploads".split(" ");

/** What a remote user may see of a value: its explanations name the host's folders only by their roles. */
export type Conceal = <T>(value: T) => T;

/**
 * Replaces `folder` with `role` where a whole path begins with it. A device has folders such as /data too, so
 * `isOurs` decides by the next name in the path, which is empty for the folder itself.
 */
function hiding(folder: string, role: string, isOurs: (next: string) => boolean): (text: string) => string {
  const escaped = RegExp.escape(folder);
  const pattern = new RegExp(String.raw`(?<![\w.~$-])${escaped}(?![\w-]|\.\w)(?=(?:/(\.?[\w-]+(?:\.[\w-]+)*))?)`, "g");
  return (text) => text.replace(pattern, (whole, next = "") => (isOurs(next) ? role : whole));
}

function isTopLevel(folder: string): boolean {
  return dirname(folder) === "/";
}

export function concealPathsOf({ root }: Home): Conceal {
  const hideHome = hiding(root, "$SIMHOST_HOME", (next) =>
    next === "" ? !isTopLevel(root) : HOME_ENTRIES.includes(next) || existsSync(join(root, next)),
  );
  const user = homedir();
  const hideUser = hiding(user, "~", (next) => next !== "" && (!isTopLevel(user) || existsSync(join(user, next))));
  const conceal = (value: unknown, isProse: boolean): unknown => {
    if (typeof value === "string") return isProse ? hideUser(hideHome(value)) : value;
    if (Array.isArray(value)) return value.map((item) => conceal(item, isProse));
    if (!isRecord(value)) return value;
    return Object.fromEntries(
      Object.entries(value).map(([name, field]) => [name, conceal(field, PROSE_FIELDS.includes(name))]),
    );
  };
  return <T>(value: T): T => conceal(value, false) as T;
}

/** An answer, or an error, that is fit for a remote user. */
export function concealed<T>(answer: Promise<T>, conceal: Conceal): Promise<T> {
  return answer.then(conceal, (error: unknown) =>
    Promise.reject(error instanceof SimhostError ? SimhostError.from(conceal(toProblem(error))) : error),
  );
}

export function concealing<P extends Protocol>(caller: Caller<P>, conceal: Conceal): Caller<P> {
  return { call: (method, input, options) => concealed(caller.call(method, input, options), conceal) };
}
