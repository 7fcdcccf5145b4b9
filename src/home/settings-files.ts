/** Reads and changes a file of settings by its schema, for a host and for a gateway alike. */

import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { gatewaySettingsSchema } from "../contract/config.ts";
import { SimhostError } from "../contract/errors.ts";
import { describeIssues, isRecord } from "../contract/parse.ts";
import { withQuantities } from "../contract/quantities.ts";
import { nearestNames } from "../contract/text.ts";
import { writeJsonFile } from "../system/fs/files.ts";
import { type ConfigFile, headerSchema, readConfigFile } from "./config-file.ts";

export function keysOf(schema: z.core.$ZodType, prefix = ""): string[] {
  const inner = schema instanceof z.ZodPrefault ? schema.unwrap() : schema;
  if (!(inner instanceof z.ZodObject)) return [prefix];
  return Object.entries<z.ZodType>(inner.shape).flatMap(([name, field]) =>
    keysOf(field, prefix ? `${prefix}.${name}` : name),
  );
}

export type SettingsFile = { path: string; schema: z.ZodType };

/** The settings of a host or of a gateway. `command` is the one that changes them. */
export type Settings = {
  command: string;
  files: SettingsFile[];
  /** Throws if a file must not be changed to this. */
  requireAllowed?: (path: string, file: ConfigFile) => void;
  /** All values, where some defaults are worked out at run time. */
  inForce?: () => object;
};

export function keysIn({ files }: Settings): string[] {
  return files.flatMap(({ schema }) => keysOf(schema));
}

export function adviceOn(settings: Settings, key: string): string {
  return `Did you mean ${nearestNames(key, keysIn(settings), 1)[0]}? \`${settings.command} get\` lists every setting.`;
}

function unknownSetting(settings: Settings, key: string): SimhostError {
  return new SimhostError("invalid_config", `Unknown setting ${key}.`, adviceOn(settings, key));
}

/** The dotted name of each value in `value`, so that a mistyped group is reported by the settings in it. */
export function namesIn(value: unknown, name: string): string[] {
  const fields = isRecord(value) ? Object.entries(value) : [];
  return fields.length > 0 ? fields.flatMap(([field, inner]) => namesIn(inner, `${name}.${field}`)) : [name];
}

/** A file that was edited by hand may say `2h` too. */
function withNumbers(settings: object, [name, value]: [string, unknown]): object {
  return { ...settings, [name]: withQuantities(value, name) };
}

/**
 * A setting that this release does not know may be a newer release's, so it is left out and named in `unknown`.
 * `path` is given for settings that come from a file, so that errors can name the file.
 */
export function parseSettings<T>(
  schema: z.ZodType<T>,
  file: ConfigFile,
  path?: string,
): { settings: T; unknown: string[] } {
  const { version: _version, installId: _installId, ...known } = structuredClone(file);
  const unknown: string[] = [];
  for (const issue of schema.safeParse(known).error?.issues ?? []) {
    if (issue.code !== "unrecognized_keys") continue;
    const group = valueAt(known, issue.path.map(String)) as Record<string, unknown>;
    for (const key of issue.keys) {
      unknown.push(...namesIn(group[key], [...issue.path, key].join(".")));
      delete group[key];
    }
  }
  const result = schema.safeParse(Object.entries(known).reduce(withNumbers, {}));
  if (result.success) return { settings: result.data, unknown };
  // A field that is missing has often been mistyped.
  const strays = unknown.length > 0 ? ` These names are not known: ${unknown.slice(0, 5).join(", ")}.` : "";
  const message = `Bad setting${path ? ` in ${path}` : ""}: ${describeIssues(result.error.issues)}.${strays}`;
  const unset = `simhost ${Object.is(schema, gatewaySettingsSchema) ? "gateway " : ""}config unset`;
  const hint = `Give the setting a valid JSON value, or remove the whole setting with \`${unset}\`.`;
  throw new SimhostError("invalid_config", message, hint);
}

export function valueAt(root: unknown, path: string[]): unknown {
  return path.reduce((value, part) => (value instanceof Object ? Reflect.get(value, part) : undefined), root);
}

export function readSettings<T>(schema: z.ZodType<T>, path: string): { settings: T; unknown: string[] } {
  return parseSettings(schema, readConfigFile(path), path);
}

/** The value in force for a setting, for a group such as `capacity`, or for everything. */
export function settingIn(settings: Settings, key?: string): unknown {
  const read = ({ schema, path }: SettingsFile): unknown => readSettings(schema, path).settings;
  const all: unknown = settings.inForce?.() ?? Object.assign({}, ...settings.files.map(read));
  if (key === undefined) return all;
  if (!keysIn(settings).some((known) => known === key || known.startsWith(`${key}.`)))
    throw unknownSetting(settings, key);
  return valueAt(all, key.split("."));
}

function withValue(target: unknown, [part, ...rest]: string[], value: unknown): unknown {
  if (part === undefined) return value;
  const group = isRecord(target) ? target : {};
  return { ...group, [part]: withValue(group[part], rest, value) };
}

/** Also finds a name that was typed with its dots. A group that is left empty goes too, since 0.4.0 may not know it. */
function without(group: Record<string, unknown>, key: string): Record<string, unknown> {
  const kept = Object.entries(group).flatMap(([name, value]) => {
    if (name === key) return [];
    if (!isRecord(value) || !key.startsWith(`${name}.`)) return [[name, value]];
    const rest = without(value, key.slice(name.length + 1));
    return Object.keys(rest).length > 0 ? [[name, rest]] : [];
  });
  return Object.fromEntries(kept);
}

/** Nothing is written unless the whole file stays valid. */
export function setIn(settings: Settings, key: string, value: unknown): void {
  const ofKey = settings.files.find(({ schema }) => keysOf(schema).includes(key));
  if (!ofKey) throw unknownSetting(settings, key);
  const { path, schema } = ofKey;
  const file = headerSchema.parse(withValue(readConfigFile(path), key.split("."), withQuantities(value, key)));
  const mistyped = parseSettings(schema, file).unknown.find((name) => name.startsWith(`${key}.`));
  if (mistyped) throw new SimhostError("invalid_config", `Unknown field ${mistyped}.`, "Correct or remove the field.");
  settings.requireAllowed?.(path, file);
  writeJsonFile(path, file);
}

/** Restores a setting's default. It also removes an unknown setting that a file holds. */
export function unsetIn(settings: Settings, key: string): void {
  const keys = keysIn(settings);
  const changes = settings.files.flatMap(({ path }) => {
    const before = readConfigFile(path);
    return isDeepStrictEqual(without(before, key), before) ? [] : [{ path, after: without(before, key) }];
  });
  const isOurs = key in headerSchema.shape || keys.some((known) => known.startsWith(`${key}.`));
  if (!keys.includes(key) && (isOurs || changes.length === 0)) throw unknownSetting(settings, key);
  for (const { path, after } of changes) settings.requireAllowed?.(path, headerSchema.parse(after));
  for (const { path, after } of changes) writeJsonFile(path, after);
}
