/** What a stopped host that holds no lease must not have left behind. */
import { existsSync, readdirSync, readlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { Home } from "../../src/home/paths.ts";
import { processesNaming } from "../support/commands.ts";
import { DEVICE_FOLDERS, foldersIn } from "./observer.ts";

const LIVE_TABLES = { allocator: ["attempts", "devices"], daemon: ["leases", "claims"] };
/** Files whose record has ended are collected every minute. */
const COLLECTED_WITHIN_MS = 120_000;

function idsIn(home, service, table, condition = "finished_at IS NULL") {
  if (!existsSync(home.database(service))) return [];
  using database = new DatabaseSync(home.database(service), { readOnly: true, timeout: 5000 });
  return database
    .prepare(`SELECT id FROM ${table} WHERE ${condition}`)
    .all()
    .map(({ id }) => id);
}

/** The keeper of a claim names no folder, only its device. */
export function leakedProcesses(host) {
  const deviceIds = idsIn(new Home(host.home), "allocator", "devices", "true");
  const isOurs = ({ command }) => [`${host.scratch}/`, ...deviceIds].some((text) => command.includes(text));
  return processesNaming("").filter(isOurs);
}

/** Links that shorten socket paths are outside the home, among those of other hosts. */
export function linksInto(dir) {
  const links = `/tmp/simhost-${process.getuid()}`;
  return foldersIn(links)
    .map((name) => join(links, name))
    .filter((link) => {
      try {
        return readlinkSync(link).startsWith(`${dir}/`);
      } catch {
        return false;
      }
    });
}

function leakedFiles(host, home) {
  const userHome = host.env.HOME;
  const within = (...parts) => foldersIn(join(...parts)).map((name) => join(...parts, name));
  const unrecorded = (table) => {
    const ids = idsIn(
      home,
      "daemon",
      table,
      `finished_at IS NULL OR finished_at > ${Date.now() - COLLECTED_WITHIN_MS}`,
    );
    return within(home.path(table)).filter((path) => !ids.some((id) => path.endsWith(id)));
  };
  return [
    ...Object.values(DEVICE_FOLDERS).flatMap((folder) => within(home.devices, folder)),
    ...within(home.devices, "ios-templates").filter((dir) => !existsSync(join(dir, "simhost-template.json"))),
    ...within(home.engines),
    ...unrecorded("uploads"),
    ...unrecorded("artifacts"),
    ...within(userHome, ".agent-device/device-claims"),
    // A seat's simulator is kept, and so are its logs.
    ...within(userHome, "Library/Logs/CoreSimulator").filter(
      (logs) => !existsSync(join(userHome, "Library/Developer/CoreSimulator/Devices", basename(logs))),
    ),
    ...linksInto(home.engines),
    ...linksInto(home.devices),
    ...readdirSync(home.root, { recursive: true })
      .filter((path) => /\.(tmp|new)$/.test(path) && !path.includes("node_modules"))
      .map((path) => home.path(path)),
  ];
}

export function leaksOf(host) {
  const home = new Home(host.home);
  const records = Object.entries(LIVE_TABLES).flatMap(([service, tables]) =>
    tables.flatMap((table) => idsIn(home, service, table).map((id) => `${id} in the ${service}'s ${table}`)),
  );
  return [
    ...leakedProcesses(host).map(({ pid, command }) => `Leaked process ${pid}: ${command.slice(0, 200)}`),
    ...leakedFiles(host, home).map((path) => `Leaked file: ${path}`),
    ...records.map((record) => `Leaked record: ${record}`),
  ];
}
