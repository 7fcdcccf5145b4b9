import { Argument, type Command } from "commander";
import { isRecord } from "../../../contract/parse.ts";
import { SERVICES } from "../../../home/paths.ts";
import { sleep, systemClock } from "../../../system/async/clock.ts";
import { addCommand, type Context } from "../../context.ts";
import { wholeNumber } from "../../options/values.ts";
import { type LogEntry, LogReader } from "../../owner/log-files.ts";

const FOLLOW_EVERY_MS = 250;
const LOGS = { host: [...SERVICES, "service"], gateway: ["gateway", "service"] } as const;

function describeEntry({ time, service, level, message, fields: { err, ...fields } }: LogEntry): string {
  const details = Object.entries(fields).map(
    ([name, value]) => `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`,
  );
  const cause = isRecord(err) && !message.includes(String(err.message)) ? `: ${err.message}` : "";
  const line = [time.padEnd(24), service.padEnd(10), level.padEnd(5), message + cause, ...details].join(" ");
  // A log may quote a tool or a user, whose control characters must not reach the terminal.
  return line.replace(/\p{Cc}+/gu, " ");
}

async function logs(
  whose: keyof typeof LOGS,
  context: Context,
  only: string | undefined,
  options: { follow?: boolean; lines: number },
): Promise<undefined> {
  const { out } = context;
  const home = whose === "host" ? context.ownerHome() : context.gatewayHome;
  const readers = LOGS[whose]
    .filter((name) => name === (only ?? name))
    .map((name) => new LogReader(name, home.log(name)));
  const readNew = (): LogEntry[] =>
    readers.flatMap((reader) => reader.readNew()).sort((a, b) => Number(a.time > b.time) - Number(a.time < b.time));

  const all = readNew();
  let entries = all.slice(Math.max(0, all.length - options.lines));
  if (!options.follow)
    return void out.result({ entries }, entries.map(describeEntry).join("\n") || "Nothing has been logged.");
  for (; out.isRead; entries = readNew()) {
    for (const entry of entries) out.result(entry, describeEntry(entry));
    await sleep(systemClock, FOLLOW_EVERY_MS);
  }
}

export function addLogsCommand(parent: Command, whose: keyof typeof LOGS = "host"): void {
  addCommand(parent, "logs", logs.bind(null, whose))
    .description(`show the ${whose}'s logs, in order of time`)
    .addArgument(new Argument("[process]", "show only the log of this process").choices(LOGS[whose]))
    .option("-f, --follow", "keep showing new lines; with --json, print one JSON value for each line")
    .option("-n, --lines <count>", "how many of the newest lines to show", wholeNumber(0), 100);
}
