import { existsSync, mkdtempSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { namesToCover } from "../api/tls/addresses.ts";
import { FRONTEND_MIGRATIONS, TokenRegistry } from "../api/tokens/registry.ts";
import { hasReason, messageOf, SimhostError } from "../contract/errors.ts";
import type { Credential } from "../contract/frontend-protocol.ts";
import { compareVersions } from "../contract/versions.ts";
import { DAEMON_MIGRATIONS } from "../daemon/state/store.ts";
import { endWhatWasLive } from "../daemon/upkeep/after-restore.ts";
import { install } from "../home/install.ts";
import { Home } from "../home/paths.ts";
import { readManifest } from "../home/release.ts";
import { readAllocatorConfig, readHostConfig, setSetting } from "../home/settings.ts";
import { type Database, type Migration, SqliteDatabase } from "../system/db/database.ts";
import { makePrivateDir, writeJsonFile, writePrivateFile } from "../system/fs/files.ts";
import { createLog } from "../system/fs/log.ts";
import { randomId } from "../system/ids.ts";
import { hostOf } from "../system/net/proxy-variables.ts";
import { type Contents, readBackup, unusable } from "./backup-file.ts";

const DRAFT_PREFIX = ".restoring-";
/** What a folder may hold and still count as empty. */
const NOT_A_HOSTS = ["logins", ".DS_Store", "lost+found"];

export type Restored = { madeAt: string; publicUrl: string; tokens: Credential[]; warnings: string[] };

function requireEmpty({ root }: Home, file: string): void {
  const isInTheWay = (name: string): boolean =>
    !NOT_A_HOSTS.includes(name) && !name.startsWith(DRAFT_PREFIX) && join(root, name) !== file;
  if (!existsSync(root) || !readdirSync(root).some(isInTheWay)) return;
  throw new SimhostError(
    "home_not_empty",
    `${root} is not empty, and a restore replaces nothing.`,
    "If it holds a host, run `simhost stop --release`. Then move the folder away, or set SIMHOST_HOME to a new one.",
  );
}

function withDatabase<T>(path: string, migrations: readonly Migration[], work: (database: Database) => T): T {
  const database = new SqliteDatabase(path, migrations);
  try {
    // A copy does not keep its original's mode.
    database.all("PRAGMA journal_mode = WAL");
    return work(database);
  } finally {
    database.close();
  }
}

/** The install's id is new, so that this host never takes a device of the old one for its own. */
function restoreSettings(home: Home, { settings, publicUrl }: Contents): void {
  const installId = randomId("host");
  writeJsonFile(home.hostConfig, { ...settings.host, installId });
  writeJsonFile(home.allocatorConfig, { ...settings.allocator, installId });
  // The old machine's certificate may have had this name only because it was that machine's own.
  const [config, name] = [readHostConfig(home), hostOf(new URL(publicUrl))];
  if (!config.tls.certFile && !namesToCover(config).includes(name))
    setSetting(home, "tls.names", [name, ...config.tls.names]);
}

function missingFiles(home: Home): string[] {
  const { certFile, keyFile, caFile, proxyCaFile } = readHostConfig(home).tls;
  const paths = {
    "tls.certFile": certFile,
    "tls.keyFile": keyFile,
    "tls.caFile": caFile,
    "tls.proxyCaFile": proxyCaFile,
    "web.browser": readAllocatorConfig(home).web.browser,
  };
  return Object.entries(paths).flatMap(([key, path]) =>
    path && !existsSync(path)
      ? `${key} names ${path}, which this machine lacks. Put it there, or change the setting.`
      : [],
  );
}

function howToRejoin({ fleet }: Contents): string[] {
  if (!fleet) return [];
  const steps = `\`simhost gateway hosts remove ${fleet.name}\` and \`simhost gateway hosts invite ${fleet.name}\``;
  return [
    `The old host was ${fleet.name} in the fleet at ${fleet.url}, and this one is in none. To take its place, run ${steps} on the gateway's machine, and then \`simhost join\` here.`,
  ];
}

/** The host's secrets, and the token of the owner's CLI, are made anew. */
async function unpack(file: string, home: Home): Promise<Restored> {
  makePrivateDir(dirname(home.database("daemon")));
  const contents = await readBackup(file, home.database("daemon"));
  const { release, madeAt, publicUrl, authority, webhookSecret, tokensBase64 } = contents;
  // It may rely on a limit that this release would ignore.
  if (compareVersions(release, readManifest().version) > 0)
    throw new SimhostError(
      "state_too_new",
      `${file} is from simhost ${release}.`,
      "Restore it with that release or a later one.",
    );

  restoreSettings(home, contents);
  if (authority) {
    writePrivateFile(join(home.tls, "ca.key"), authority.key);
    writePrivateFile(join(home.tls, "ca.pem"), authority.cert);
  }
  if (webhookSecret) writePrivateFile(home.webhookSecret, webhookSecret);
  install(home);

  const log = createLog(home.log("daemon"));
  withDatabase(home.database("daemon"), DAEMON_MIGRATIONS, (database) =>
    endWhatWasLive(database, log, Date.parse(madeAt)),
  );
  writeFileSync(home.database("frontend"), tokensBase64, { encoding: "base64", mode: 0o600, flush: true });
  const tokens = withDatabase(home.database("frontend"), FRONTEND_MIGRATIONS, (database) => {
    const registry = new TokenRegistry({ database, tenantId: "" });
    registry.suspendAll();
    return registry.list();
  });
  return { madeAt, publicUrl, tokens, warnings: [...missingFiles(home), ...howToRejoin(contents)] };
}

/** Builds the home in a folder inside it, and moves that into place only when all of it is ready. */
export async function restore(file: string, home: Home): Promise<Restored> {
  if (!statSync(file, { throwIfNoEntry: false })?.isFile())
    throw new SimhostError("invalid_request", `There is no file ${file}.`, "Give a file that `simhost backup` made.");
  requireEmpty(home, file);
  const draft = new Home(mkdtempSync(join(makePrivateDir(home.root), DRAFT_PREFIX)));
  try {
    const restored = await unpack(file, draft).catch((error: unknown) => {
      if (!hasReason(error, "corrupt_state", "invalid_config")) throw error;
      throw unusable(file, `cannot be used: ${messageOf(error).replaceAll(`${draft.root}/`, "").replace(/\.$/, "")}`);
    });
    requireEmpty(home, file);
    // The host's config marks an install, so it comes last.
    const config = basename(draft.hostConfig);
    for (const name of [...readdirSync(draft.root).filter((one) => one !== config), config])
      renameSync(draft.path(name), home.path(name));
    return restored;
  } finally {
    rmSync(draft.root, { recursive: true, force: true });
  }
}
