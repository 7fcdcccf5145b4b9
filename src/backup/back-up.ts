import { existsSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { SimhostError } from "../contract/errors.ts";
import type { FrontendProtocol } from "../contract/frontend-protocol.ts";
import type { Caller } from "../contract/protocol.ts";
import { isoTime } from "../contract/text.ts";
import { readConfigFile } from "../home/config-file.ts";
import { readMembership } from "../home/membership.ts";
import type { Home } from "../home/paths.ts";
import { readManifest } from "../home/release.ts";
import { makePrivateDir, readIfPresent } from "../system/fs/files.ts";
import { randomId } from "../system/ids.ts";
import { type Contents, isBackup, writeBackup } from "./backup-file.ts";

const COPY_MS = 180_000;
const ABANDONED_AFTER_MS = 3_600_000;

/** Only an earlier backup is ever replaced. */
async function requirePlaceFor(file: string): Promise<void> {
  const hint = "Give a new file's name, in a folder that exists.";
  if (!existsSync(dirname(file)))
    throw new SimhostError("invalid_request", `There is no folder ${dirname(file)}.`, hint);
  if (existsSync(file) && !(await isBackup(file)))
    throw new SimhostError("invalid_request", `${file} exists, and is not a simhost backup.`, hint);
}

/** A folder for the databases' copies. Those that a killed backup left go now. */
function newScratch(home: Home): string {
  const parent = makePrivateDir(home.path("run", "backups"));
  for (const path of readdirSync(parent).map((name) => join(parent, name)))
    if (Date.now() - (statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0) > ABANDONED_AFTER_MS)
      rmSync(path, { recursive: true, force: true });
  return mkdtempSync(join(parent, "copy-"));
}

/** Each process copies its own database. The file appears whole or not at all. */
export async function backUp(
  home: Home,
  frontend: Caller<FrontendProtocol>,
  file: string,
): Promise<{ madeAt: string }> {
  await requirePlaceFor(file);
  const [scratch, draft] = [newScratch(home), `${file}.${randomId("part")}`];
  try {
    const { publicUrl } = await frontend.call("endpoint", {});
    const [path, daemonPath] = [join(scratch, "frontend.db"), join(scratch, "daemon.db")];
    await frontend.call("copyForBackup", { path, daemonPath }, { timeoutMs: COPY_MS });
    const [cert, key] = ["ca.pem", "ca.key"].map((name) => readIfPresent(join(home.tls, name)));
    const membership = readMembership(home);
    const contents: Contents = {
      release: readManifest().version,
      madeAt: isoTime(Date.now()),
      publicUrl,
      settings: { host: readConfigFile(home.hostConfig), allocator: readConfigFile(home.allocatorConfig) },
      authority: cert && key ? { cert, key } : undefined,
      webhookSecret: readIfPresent(home.webhookSecret),
      fleet: membership?.state === "joined" ? { url: membership.url, name: membership.name } : undefined,
      tokensBase64: readFileSync(path, "base64"),
    };
    await writeBackup(draft, contents, daemonPath);
    renameSync(draft, file);
    return { madeAt: contents.madeAt };
  } finally {
    for (const path of [scratch, draft]) rmSync(path, { recursive: true, force: true });
  }
}
