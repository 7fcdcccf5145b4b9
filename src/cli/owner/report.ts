/** The file that `doctor --report` writes, for its owner to attach to a bug report. */

import { existsSync, readdirSync, readFileSync, realpathSync, rmSync, statSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, homedir, hostname, loadavg, release, totalmem, type, userInfo } from "node:os";
import { join } from "node:path";
import { parseListenAddress } from "../../contract/config.ts";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import { readMembership } from "../../home/membership.ts";
import { type Home, SERVICES } from "../../home/paths.ts";
import { readManifest } from "../../home/release.ts";
import { readAllocatorConfig, readHostConfig } from "../../home/settings.ts";
import { readIfPresent } from "../../system/fs/files.ts";
import { ask } from "../../system/process/ask.ts";
import type { Context } from "../context.ts";
import { excerptOf } from "./excerpt.ts";
import { LogReader } from "./log-files.ts";
import { type Private, redactor } from "./redact.ts";

const MAX_KEPT_LOGS = 6;
const MAX_LOG_ENTRIES = 100;

function cannotWrite(cause: string): SimhostError {
  const hint = "Give --report the path of a file, in a folder that exists.";
  return new SimhostError("invalid_request", `The report cannot be written. ${cause}`, hint);
}

function write(file: string, text: string, flag: "a" | "w"): void {
  try {
    writeFileSync(file, text, { flag });
  } catch (error) {
    throw cannotWrite(messageOf(error));
  }
}

/** An exercise takes minutes, so a mistyped path must fail before it. */
function requireWritable(file: string): void {
  if (file.startsWith("--")) throw cannotWrite(`${file} is an option, and not a file's name.`);
  const isNew = !existsSync(file);
  write(file, "", "a");
  if (isNew) rmSync(realpathSync(file));
}

async function describeMachine(): Promise<object> {
  const distribution = /^PRETTY_NAME="?([^"\n]*)/m.exec(readIfPresent("/etc/os-release") ?? "")?.[1];
  return {
    system: distribution ?? `macOS ${await ask("sw_vers", "-productVersion")}`,
    kernel: `${type()} version ${release()}`,
    architecture: process.arch,
    processor: cpus()[0]?.model,
    cores: availableParallelism(),
    memoryBytes: totalmem(),
    load: loadavg(),
  };
}

/** The newest logs of failed boots and runner builds. The failure that led to the report may be older than the report. */
function keptLogs({ bootLogs }: Home): object[] {
  return (existsSync(bootLogs) ? readdirSync(bootLogs) : [])
    .filter((name) => name.endsWith(".log"))
    .map((name) => ({ name, keptAt: statSync(join(bootLogs, name)).mtime }))
    .sort((a, b) => Number(b.keptAt) - Number(a.keptAt))
    .slice(0, MAX_KEPT_LOGS)
    .map((log) => ({ ...log, output: excerptOf(readFileSync(join(bootLogs, log.name), "utf8")) }));
}

function troubleLogged(home: Home, since: Date): object[] {
  return SERVICES.flatMap((service) => new LogReader(service, home.log(service)).readNew())
    .filter(({ level, time }) => level !== "info" && time >= since.toISOString())
    .sort((a, b) => a.time.localeCompare(b.time))
    .slice(-MAX_LOG_ENTRIES);
}

async function privateHere(context: Context): Promise<Private> {
  const { listen, publicUrl, tls, webhooks } = readHostConfig(context.home);
  const fleet = readMembership(context.home);
  const urls = [
    publicUrl ?? "",
    fleet?.url ?? "",
    ...webhooks.urls,
    process.env.HTTPS_PROXY ?? process.env.https_proxy ?? "",
  ];
  const hosts = [hostname(), fleet?.name ?? "", ...tls.names, ...urls.flatMap((url) => URL.parse(url)?.hostname ?? [])];
  // A Mac also has a name for people to read, and so has its user. Apple's tools print both.
  const [macName, fullName] = await Promise.all([ask("scutil", "--get", "ComputerName"), ask("id", "-F")]);
  const tokens = (await context.processes()).frontend ? await (await context.frontend()).call("listTokens", {}) : [];
  const spellings = (folder: string): string[] => [folder, existsSync(folder) ? realpathSync(folder) : folder];
  return {
    folders: { $SIMHOST_HOME: spellings(context.home.root), "~": spellings(homedir()) },
    names: {
      "<host>": [...hosts, hostname().split(".")[0] ?? "", parseListenAddress(listen)?.host ?? "", macName],
      "<user>": [userInfo().username, fullName, ...tokens.map(({ userId }) => userId)],
    },
  };
}

/** Every text in the file passes through the redactor. */
async function writeReport(context: Context, file: string, began: Date, findings: object): Promise<void> {
  const { home } = context;
  const { capacity, warm, pressure, android } = readAllocatorConfig(home);
  const report = {
    createdAt: began,
    versions: { simhost: readManifest().version, node: process.versions.node },
    machine: await describeMachine(),
    settings: { capacity, warm, pressure, android },
    ...findings,
    keptLogs: keptLogs(home),
    hostLog: troubleLogged(home, began),
  };
  const redact = redactor(await privateHere(context));
  const text = JSON.stringify(report, (_name, value) => (typeof value === "string" ? redact(value) : value), 2);
  write(file, `${text}\n`, "w");
  context.out.progress(
    `\nWrote ${file}. Tokens, names and addresses are hidden in it, but read it before you share it.`,
  );
}

/** Returns the function that writes the report, with what `doctor` has found from now until then. */
export function beginReport(context: Context, file: string): (findings: object) => Promise<void> {
  context.installedHome();
  requireWritable(file);
  const began = new Date();
  return (findings) => writeReport(context, file, began, findings);
}
