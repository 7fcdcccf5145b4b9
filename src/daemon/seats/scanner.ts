/** Finds the processes that are using a simulator or an emulator. Arguments are read here, and never leave this file. */

import { basename } from "node:path";
import type { ExternalDevice } from "../../contract/device.ts";
import { type ProcessHolder, shownExecutable, udidPrefixOf } from "../../contract/seats.ts";
import { sameUdid } from "../../contract/shape.ts";
import { Part } from "../../system/part.ts";
import type { ProcessRow } from "../../system/process/process-table.ts";
import type { ProcessIdentity } from "../../system/process/processes.ts";
import type { Asker, RunCommand, SeatRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { LocalProcesses } from "./local-processes.ts";

const MAX_HOLDERS = 32;
const MAX_ANCESTORS = 64;
const SHORTEST_NAME = 4;
const MAX_AVOIDED = 256;
const ANY_UDID = /\b[\dA-F]{8}(?:-[\dA-F]{4}){3}-[\dA-F]{12}\b/gi;
/** Whatever these start is part of a simulator. */
const SIMULATOR_ROOTS = ["launchd_sim", "com.apple.CoreSimulator.CoreSimulatorService"];
/** Simulator.app keeps its first simulator's UDID in its arguments for ever, and CoreSimulator's services only serve one. */
const SIMULATOR_SERVANT = /Simulator\.app\/Contents\/MacOS\/| -CurrentDeviceUDID |CoreSimulator\.framework\/\S*\.xpc\//;
/** The host's own calls, such as the `simctl` that takes a screenshot for the console, are children of this program. */
const OUR_ALLOCATOR = /\/dist\/programs\/allocator\.js\b/;
/** Asking for a device is not using one. */
const OUR_OWN_REQUEST = /simhost(\.js)? .*(\bsimulator (acquire|plan|run|tidy)|--platform)\b/;

/** `booted` may mean any running simulator of the default set, so it counts as a use of each. */
const NAMES_WHICHEVER_IS_BOOTED = /\bsimctl (?!--set|list\b)\w+ (--\S+ )*booted\b/;

/** What is known of a device by which a command line may name it. */
type Named = Pick<ExternalDevice, "udid" | "name" | "lookalikes">;

/** The process first, and then its parents. */
export function lineageOf(pid: number, rows: ProcessRow[]): ProcessRow[] {
  const lineage: ProcessRow[] = [];
  for (let row = rows.find((one) => one.pid === pid); row && lineage.length < MAX_ANCESTORS; ) {
    lineage.push(row);
    const { parentPid } = row;
    row = rows.find((one) => one.pid === parentPid);
  }
  return lineage;
}

export function isAmong(identities: ProcessIdentity[], { pid, startTime }: ProcessRow): boolean {
  return identities.some((one) => one.pid === pid && one.startTime === startTime);
}

export function nearestSeat(lineage: ProcessRow[], seats: readonly SeatRecord[]): SeatRecord | undefined {
  return lineage.flatMap((row) => seats.findLast(({ processes }) => isAmong(processes, row)) ?? [])[0];
}

function executableOf(row: ProcessRow): string {
  return shownExecutable(basename(row.args()[0] ?? ""));
}

/** A name counts only if it is no other device's, and stands whole: `iPhone 17` is not in `iPhone 17 Pro`. */
function mentions(commandLine: string, { udid, name, lookalikes = [] }: Named): boolean {
  if (new RegExp(`${RegExp.escape(udid)}(?!\\w)`, "i").test(commandLine)) return true;
  // Only a device that is running is asked about by name.
  if (name !== "" && !udid.startsWith("emulator-") && NAMES_WHICHEVER_IS_BOOTED.test(commandLine)) return true;
  if (name.length < SHORTEST_NAME || lookalikes.includes(name)) return false;
  const withoutOthers = lookalikes.reduce((line, other) => line.replaceAll(other, ""), commandLine);
  return new RegExp(`(^|[ ='"])${RegExp.escape(name)}($|[,'"]| (?!mini\\b)[-a-z/]| $)`).test(withoutOthers);
}

/** On Linux each call of `args` reads a file, and one scan may ask about many devices. */
const commandLines = new WeakMap<ProcessRow, string>();

function commandLineOf(row: ProcessRow): string {
  const commandLine = commandLines.get(row) ?? row.args().join(" ").trim();
  commandLines.set(row, commandLine);
  return commandLine;
}

function isPartOfSimulatorOrHost(row: ProcessRow, lineage: ProcessRow[]): boolean {
  const isRoot = (one: ProcessRow): boolean =>
    OUR_ALLOCATOR.test(commandLineOf(one)) ||
    one
      .args()
      .slice(0, 12)
      .some((word) => SIMULATOR_ROOTS.includes(basename(word)));
  return SIMULATOR_SERVANT.test(commandLineOf(row)) || lineage.some(isRoot);
}

/** A script that was given a UDID, and passes it on to simhost, names the device too. So does each of its subshells. */
function onlyAsking(naming: ProcessRow[], rows: ProcessRow[], askers: readonly Asker[]): ProcessRow[] {
  const requests = naming.filter((row) => OUR_OWN_REQUEST.test(commandLineOf(row)));
  const asking = [
    ...requests.flatMap(({ pid }) => lineageOf(pid, rows)),
    ...naming.filter((row) => askers.some((asker) => isAmong([asker], row) && asker.executable === executableOf(row))),
  ];
  const isSubshell = (row: ProcessRow): boolean =>
    asking.some((parent) => parent.pid === row.parentPid && commandLineOf(parent) === commandLineOf(row));
  return [...asking, ...naming.filter(isSubshell)];
}

export function holdersOf(
  device: Named,
  rows: ProcessRow[],
  seats: readonly SeatRecord[],
  askers: readonly Asker[] = [],
  orphans: readonly ProcessRow[] = [],
): ProcessHolder[] {
  const naming = rows.filter((row) => mentions(commandLineOf(row), device) && row.words().length > 0);
  const asking = onlyAsking(naming, rows, askers);
  const holders = [...new Set([...naming, ...orphans])].flatMap((row) => {
    const lineage = lineageOf(row.pid, rows);
    if (asking.includes(row) || isPartOfSimulatorOrHost(row, lineage)) return [];
    return [{ pid: row.pid, executable: executableOf(row), seatId: nearestSeat(lineage, seats)?.name }];
  });
  return holders.sort((a, b) => Number(!a.seatId) - Number(!b.seatId)).slice(0, MAX_HOLDERS);
}

/** One look at the machine's processes, to ask several questions of. */
export class Scan extends Part<{ rows: ProcessRow[]; seats: readonly SeatRecord[]; runs?: readonly RunCommand[] }> {
  holdersOf(device: Named, askers?: readonly Asker[]): ProcessHolder[] {
    return holdersOf(device, this.uses.rows, this.uses.seats, askers, this.#orphansOn(device));
  }

  /** The commands of runs that were killed. They have the UDID in their environment, so need not name it. */
  #orphansOn({ udid }: Named): ProcessRow[] {
    const { rows, runs = [] } = this.uses;
    return runs
      .filter((run) => sameUdid(udid, run.udid) && !rows.some((row) => run.runner && isAmong([run.runner], row)))
      .flatMap(({ command }) => rows.filter((row) => isAmong([command], row)));
  }

  /** The holders that are in another seat, or in none. */
  outsidersOf(device: Named, seat: string, askers?: readonly Asker[]): ProcessHolder[] {
    return this.holdersOf(device, askers).filter(({ seatId }) => seatId !== seat);
  }

  withHolders(devices: ExternalDevice[], askers?: readonly Asker[]): ExternalDevice[] {
    return devices.map((device) => ({ udid: device.udid, name: device.name, holders: this.holdersOf(device, askers) }));
  }

  /** The process that asks, its parents, and the processes that started the seat. */
  askersFrom(askerPid: number | undefined, seat: string): Asker[] {
    const { rows, seats } = this.uses;
    const ofSeat = seats.find(({ name }) => name === seat)?.processes ?? [];
    const aboveSeat = ofSeat.flatMap(({ pid }) => lineageOf(pid, rows)).filter((row) => !isAmong(ofSeat, row));
    const lineage = [...new Set([...(askerPid === undefined ? [] : lineageOf(askerPid, rows)), ...aboveSeat])];
    return lineage.map((row) => ({ pid: row.pid, startTime: row.startTime, executable: executableOf(row) }));
  }

  /** The prefixes of whatever looks like a UDID in the arguments of a process outside the seat. */
  udidsNamedOutside(seat: string | undefined, askers?: readonly Asker[]): string[] {
    const { rows, runs = [] } = this.uses;
    const inArguments = rows.flatMap((row) => commandLineOf(row).match(ANY_UDID) ?? []);
    const named = new Set([...inArguments, ...runs.map(({ udid }) => udid)]);
    const isUsed = (udid: string): boolean => this.outsidersOf({ udid, name: "" }, seat ?? "", askers).length > 0;
    return [...named].slice(-MAX_AVOIDED).filter(isUsed).map(udidPrefixOf);
  }
}

export class HolderScanner extends Part<{ store: DaemonStore; processes: LocalProcesses }> {
  /** Undefined if the look fails, which is no proof that nobody uses a device. */
  async scan(limitMs?: number): Promise<Scan | undefined> {
    const { store, processes } = this.uses;
    const rows = await processes.list(limitMs).catch(() => undefined);
    return rows && new Scan({ rows, seats: store.seats.live(), runs: store.runCommands.get() });
  }

  /** If the scan fails, the devices are still named, with no holders. */
  async nameHolders(devices: ExternalDevice[]): Promise<ExternalDevice[]> {
    const scan = devices.length > 0 ? await this.scan() : undefined;
    return (scan ?? new Scan({ rows: [], seats: [] })).withHolders(devices);
  }
}
