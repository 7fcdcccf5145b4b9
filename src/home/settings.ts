/** A host's settings, which are in a pair of files: its own and its allocator's. */

import { existsSync } from "node:fs";
import { availableParallelism, totalmem } from "node:os";
import type * as z from "zod";
import {
  type AllocatorConfig,
  allocatorSettingsSchema,
  type HostConfig,
  hostSettingsSchema,
  type MachineSize,
  withDefaultLimits,
} from "../contract/config.ts";
import { messageOf, SimhostError } from "../contract/errors.ts";
import { conflictsIn, unmeetableIn } from "../contract/setting-conflicts.ts";
import { writeJsonFile } from "../system/fs/files.ts";
import { randomId } from "../system/ids.ts";
import { CONFIG_VERSION, type ConfigFile, readConfigFile, readInstallId } from "./config-file.ts";
import type { Home } from "./paths.ts";
import {
  adviceOn,
  keysOf,
  namesIn,
  parseSettings,
  readSettings,
  type Settings,
  type SettingsFile,
  setIn,
  valueAt,
} from "./settings-files.ts";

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

export function setSetting(home: Home, key: string, value: unknown): void {
  setIn(hostSettings(home), key, value);
}
