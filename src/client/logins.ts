/** The hosts that this user has logged in to, by name. */

import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { pagePath } from "../contract/console.ts";
import { messageOf, SimhostError } from "../contract/errors.ts";
import { parseInput } from "../contract/parse.ts";
import type { Home } from "../home/paths.ts";
import { writeJsonFile, writePrivateFile } from "../system/fs/files.ts";
import { readTypedJson } from "../system/fs/typed-json.ts";
import { proxyFor } from "../system/net/proxy.ts";
import type { RemoteConnection } from "./host-address.ts";

export const LOCAL = "local";

export const loginNameSchema = z
  .string()
  .regex(/^\w[\w.-]{0,99}$/, "must contain only letters, digits, dots and dashes")
  .refine((name) => name !== LOCAL, "is reserved for the host on this machine");

// A newer release may add fields, and they must survive when this release rewrites the file.
const loginSchema = z.looseObject({ name: loginNameSchema, url: z.string(), token: z.string(), hasCa: z.boolean() });
const fileSchema = z.looseObject({
  version: z.literal(1),
  current: z.string().optional(),
  logins: z.array(loginSchema),
});
type LoginFile = z.infer<typeof fileSchema>;

/**
 * `isOwnHost` marks the host on this machine, which is reached directly whatever name its certificate has. Its `url` may
 * be loopback, and `publicUrl` is how teammates reach it.
 */
export type Login = { url: string; token: string; caFile?: string; isOwnHost?: boolean; publicUrl?: string };

/** The address of a lease's device page, or of the overview. It holds no secret. */
export function pageUrlOf({ url, publicUrl = url }: Login, leaseId?: string): string {
  return publicUrl + pagePath(leaseId);
}

function readCa(caFile: string): string {
  try {
    return readFileSync(caFile, "utf8");
  } catch (error) {
    const hint = "Correct SIMHOST_CA, or run `simhost login` again.";
    throw new SimhostError("invalid_request", `The host's CA file cannot be read: ${messageOf(error)}.`, hint);
  }
}

export function connectionOf({ url, token, caFile, isOwnHost }: Login): RemoteConnection {
  return { url, token, ca: caFile && readCa(caFile), proxy: isOwnHost ? undefined : proxyFor(url) };
}

export class Logins {
  readonly #dir: string;
  readonly #file: string;

  constructor(home: Home) {
    this.#dir = home.logins;
    this.#file = join(home.logins, "logins.json");
  }

  current(): string | undefined {
    return this.#read().current;
  }

  get(name: string): Login {
    const { logins } = this.#read();
    const login = logins.find((candidate) => candidate.name === name);
    if (login) return { url: login.url, token: login.token, caFile: login.hasCa ? this.#caFile(name) : undefined };
    const known = [...logins.map((other) => other.name), LOCAL].join(", ");
    throw new SimhostError("invalid_request", `There is no login named ${name}.`, `Use one of: ${known}.`);
  }

  /** The new login becomes the current one. */
  save(name: string, url: string, token: string, ca: string | undefined): void {
    if (ca) writePrivateFile(this.#caFile(name), ca);
    const file = this.#read();
    const login = { ...file.logins.find((old) => old.name === name), name, url, token, hasCa: Boolean(ca) };
    const others = file.logins.filter((other) => other.name !== name);
    writeJsonFile(this.#file, { ...file, current: name, logins: [...others, login] });
  }

  remove(name: string): void {
    this.get(name);
    const { current, logins, ...rest } = this.#read();
    const kept = logins.filter((login) => login.name !== name);
    writeJsonFile(this.#file, { ...rest, current: current === name ? undefined : current, logins: kept });
    rmSync(this.#caFile(name), { force: true });
  }

  #caFile(name: string): string {
    return join(this.#dir, `${name}.pem`);
  }

  #read(): LoginFile {
    if (!existsSync(this.#file)) return { version: 1, logins: [] };
    return parseInput(fileSchema, readTypedJson(this.#file, "invalid_config"), this.#file);
  }
}
