/** Reads and changes the paired config files of host and allocator. */

import { existsSync } from "node:fs";
import { availableParallelism, totalmem } from "node:os";
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import {
  type AllocatorConfig,
  allocatorSettingsSchema,
  gatewaySettingsSchema,
  type HostConfig,
  hostSettingsSchema,
  type MachineSize,
  withDefaultLimits,
} from "../contract/config.ts";
import { messageOf, SimhostError } from "../contract/errors.ts";
import { describeIssues, isRecord } from "../contract/parse.ts";
import { withQuantities } from "../contract/quantities.ts";
import { conflictsIn, unmeetableIn } from "../contract/setting-conflicts.ts";
import { nearestNames } from "../contract/text.ts";
import { writeJsonFile } from "../system/fs/files.ts";
import { randomId } from "../system/ids.ts";
import { CONFIG_VERSION, type ConfigFile, headerSchema, readConfigFile, readInstallId } from "./config-file.ts";
import type { Home } from "./paths.ts";

function keysOf(schema: z.core.$ZodType, prefix = ""): string[] {
  const inner = schema instanceof z.ZodPrefault ? schema.unwrap() : schema;
  if (!(inner instanceof z.ZodObject)) return [prefix];
  return Object.entries<z.ZodType>(inner.shape).flatMap(([name, field]) =>
    keysOf(field, prefix ? `${prefix}.${name}` : name),
  );
}

type SettingsFile = { path: string; schema: z.ZodType };

/** The settings of a host or of a gateway. `command` is the one that changes them. */
export type Settings = {
  command: string;
  files: SettingsFile[];
  /** Throws if a file must not be changed to this. */
  requireAllowed?: (path: string, file: ConfigFile) => void;
  /** All values, where some defaults are worked out at run time. */
  inForce?: () => object;
};

export const SETTING_KEYS: readonly string[] = [hostSettingsSchema, allocatorSettingsSchema].flatMap((schema) =>
  keysOf(schema),
);

function filesOf(home: Home): SettingsFile[] {
  return [
    { path: home.hostConfig, schema: hostSettingsSchema },
    { path: home.allocatorConfig, schema: allocatorSettingsSchema },
  ];
}

export function hostSettings(home: Home): Settings {
  return {
    command: "simhost config",
    files: filesOf(home),
    requireAllowed: (path, file) => requireMeetable(home, path, file),
    inForce: () => ({ ...readHostConfig(home), ...readAllocatorConfig(home) }),
  };
}

export function keysIn({ files }: Settings): string[] {
  return files.flatMap(({ schema }) => keysOf(schema));
}

function adviceOn(settings: Settings, key: string): string {
  return `Did you mean ${nearestNames(key, keysIn(settings), 1)[0]}? \`${settings.command} get\` lists every setting.`;
}

function unknownSetting(settings: Settings, key: string): SimhostError {
  return new SimhostError("invalid_config", `Unknown setting ${key}.`, adviceOn(settings, key));
}

/** The dotted name of each value in `value`, so that a mistyped group is reported by the settings in it. */
function namesIn(value: unknown, name: string): string[] {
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
function parseSettings<T>(schema: z.ZodType<T>, file: ConfigFile, path?: string): { settings: T; unknown: string[] } {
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

function valueAt(root: unknown, path: string[]): unknown {
  return path.reduce((value, part) => (value instanceof Object ? Reflect.get(value, part) : undefined), root);
}

export function readSettings<T>(schema: z.ZodType<T>, path: string): { settings: T; unknown: string[] } {
  return parseSettings(schema, readConfigFile(path), path);
}

/** The settings that the owner has set, by their dotted names. */
export function ownersSettings(home: Home): Record<string, unknown> {
  const files = Object.assign({}, ...filesOf(home).map(({ path }) => readConfigFile(path)));
  const entries = SETTING_KEYS.map((key) => [key, valueAt(files, key.split("."))] as const);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/** Settings that cannot work together. There are none while a file is invalid, which has a warning of its own. */
export function settingConflicts(home: Home): string[] {
  try {
    const set = ownersSettings(home);
    return conflictsIn({ ...readHostConfig(home), ...readAllocatorConfig(home) }, (key) => key in set);
  } catch {
    return [];
  }
}

/** What is wrong in the two files as they are now. A running host goes on with the settings that it last read. */
export function settingWarnings(home: Home): string[] {
  const ofFiles = filesOf(home).flatMap(({ path, schema }) => {
    try {
      return readSettings(schema, path).unknown.map((key) => {
        if (!SETTING_KEYS.includes(key))
          return `Unknown setting ${key} in ${path} is ignored. ${adviceOn(hostSettings(home), key)}`;
        const fix = `Run \`simhost config unset ${key}\`, then \`simhost config set ${key} VALUE\`.`;
        return `The setting ${key} in ${path} is ignored: it is in the wrong file, or not nested in its group. ${fix}`;
      });
    } catch (error) {
      return [messageOf(error)];
    }
  });
  return [...ofFiles, ...settingConflicts(home)];
}

/** The name of each setting that the two files contain, whether this release knows it or not. */
export function settingsInFiles(home: Home): string[] {
  return filesOf(home).flatMap(({ path }) => {
    const { version: _version, installId: _installId, ...settings } = readConfigFile(path);
    return Object.entries(settings).flatMap(([name, value]) => namesIn(value, name));
  });
}

export function readHostConfig(home: Home): HostConfig {
  return readSettings(hostSettingsSchema, home.hostConfig).settings;
}

export function readAllocatorConfig(home: Home): AllocatorConfig {
  const { settings } = readSettings(allocatorSettingsSchema, home.allocatorConfig);
  return withDefaultLimits(settings, thisMachine());
}

function thisMachine(): MachineSize {
  return { cores: availableParallelism(), memoryBytes: totalmem() };
}

/** Empty while a file is invalid, which must not stop the owner from repairing it. */
function unmeetableWith(home: Home, changed?: { path: string; file: ConfigFile }): string[] {
  const read = <T>(schema: z.ZodType<T>, path: string): T =>
    parseSettings(schema, path === changed?.path ? changed.file : readConfigFile(path)).settings;
  try {
    const allocator = withDefaultLimits(read(allocatorSettingsSchema, home.allocatorConfig), thisMachine());
    return unmeetableIn({ ...read(hostSettingsSchema, home.hostConfig), ...allocator });
  } catch {
    return [];
  }
}

/** One that the files have already, from an edit by hand, does not stop a change to something else. */
function requireMeetable(home: Home, path: string, file: ConfigFile): void {
  const before = unmeetableWith(home);
  const problem = unmeetableWith(home, { path, file }).find((one) => !before.includes(one));
  if (problem)
    throw new SimhostError(
      "invalid_config",
      `That could never be met: ${problem}`,
      "Reserve fewer slots, or raise the limit first.",
    );
}

/** Writes whichever of the pair is missing, and refuses two files from different installs. */
export function ensureConfigFiles(home: Home): void {
  const paths = [home.allocatorConfig, home.hostConfig];
  const ids = new Set(paths.filter((path) => existsSync(path)).map(readInstallId));
  if (ids.size > 1) {
    const message = `${home.hostConfig} and ${home.allocatorConfig} come from different installs.`;
    throw new SimhostError("invalid_config", message, "Restore both files from the same backup.");
  }
  const [installId = randomId("host")] = ids;
  for (const path of paths) if (!existsSync(path)) writeJsonFile(path, { version: CONFIG_VERSION, installId });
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

export function setSetting(home: Home, key: string, value: unknown): void {
  setIn(hostSettings(home), key, value);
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
