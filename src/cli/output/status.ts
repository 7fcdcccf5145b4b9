import type { Processes } from "../../client/running-host.ts";
import type { Lease, Wait } from "../../contract/api.ts";
import type { FleetStanding } from "../../contract/frontend-protocol.ts";
import { isSeatSimulator } from "../../contract/lease-kind.ts";
import { describeHeavy, describeProcesses, type HeavyCommand } from "../../contract/seats.ts";
import { describeShape } from "../../contract/shape.ts";
import { describeUse } from "../../contract/silence.ts";
import type { Status } from "../../contract/status.ts";
import { formatDuration } from "../../contract/text.ts";
import { describeFleetHosts, describeStanding } from "./fleet.ts";
import { describeWarnings, lines, table, timeUntil } from "./output.ts";

type Device = Status["devices"][number];
/** What only the owner sees. */
type OfOwner = { processes?: Processes; version?: string; fleet?: FleetStanding };

function bootState(lease: Lease): string | undefined {
  if (lease.state !== "booting") return undefined;
  return isSeatSimulator(lease) && lease.notice ? "boot failed" : "booting";
}

function describeLeases({ leases, hosts = [] }: Status): string {
  const cutOff = new Set(hosts.flatMap(({ name, state }) => (state === "unreachable" ? name : [])));
  const hasHosts = leases.some(({ host }) => host);
  const views = leases.map((lease) => {
    const { id, ownerUserId, seat, lane, host, label = "" } = lease;
    const user = seat?.isManaged ? `seat ${seat.name}` : ownerUserId;
    const device = describeShape(lease.shape) + (isSeatSimulator(lease) && lease.device ? ` ${lease.device.id}` : "");
    const age = formatDuration(Date.now() - Date.parse(lease.createdAt));
    const [boot, left] = [bootState(lease), timeUntil(lease.expiresAt)];
    const use = cutOff.has(host ?? "") ? "host_unreachable" : describeUse(lease, Date.now());
    const heading = `${id}  ${device}  ${label}`.trimEnd();
    return {
      row: [id, user, lane, ...(hasHosts ? [host ?? ""] : []), device, age, boot ?? left, use ?? "", label],
      narrow: `${heading}\n  ${user}, lane ${lane}${host ? `, on ${host}` : ""}, for ${age}; ${boot ?? `ends in ${left} if idle`}${use ? `\n  ${use}` : ""}`,
    };
  });
  const rows = views.map(({ row }) => row);
  const wide = table(
    ["LEASE", "USER", "LANE", ...(hasHosts ? ["HOST"] : []), "DEVICE", "AGE", "ENDS IF IDLE", "USE", "LABEL"],
    rows,
    "No leases.",
  );
  const columns = process.stdout.columns || Number.POSITIVE_INFINITY;
  // A table that wraps in the middle of a cell is harder to read than a few lines for each lease.
  return wide.split("\n").every((line) => line.length <= columns) ? wide : lines(views.map(({ narrow }) => narrow));
}

function describeLine(line: Wait[]): string {
  const rows = line.map(({ ownerUserId, seat, lane, shapes, since, label = "" }, index) => [
    String(index + 1),
    seat ? `seat ${seat.name}` : ownerUserId,
    lane,
    shapes.map(describeShape).join(", "),
    formatDuration(Date.now() - Date.parse(since)),
    label,
  ]);
  return table(["IN LINE", "USER", "LANE", "DEVICE", "WAITED", "LABEL"], rows);
}

/** A simulator whose creation is uncertain needs another command, which its `problem` names. */
export function needsQuarantineCommand({ state, reason }: Device): boolean {
  return state === "quarantined" && reason !== "uncertain_create";
}

export function describeMaintenance(maintenance: Status["maintenance"]): string | undefined {
  if (!maintenance) return undefined;
  const { epoch, phase, pauseReason, graceEndsAt } = maintenance;
  if (pauseReason)
    return `Paused:    ${pauseReason} (${phase === "drained" ? "every managed device is gone" : "devices are still running"})`;
  const graceMs = Date.parse(graceEndsAt ?? "") - Date.now();
  const grace = phase === "draining" && graceMs > 0 ? `; leases end within ${formatDuration(graceMs)}` : "";
  return `In maintenance: epoch ${epoch} is ${phase}${grace}`;
}

function describeFree({ free, reserved, unavailable, platforms }: Status["capacity"]): string | undefined {
  if (free === undefined) return undefined;
  if (unavailable) return `Available: none. ${unavailable.message}`;
  const switchedOn = Object.entries(platforms).filter(([, { running }]) => running.limit > 0);
  const each = switchedOn.map(([name, platform]) => `${name} ${platform.free}`).join(", ");
  const causes = new Set(switchedOn.flatMap(([, platform]) => platform.unavailable?.message ?? []));
  const kept = reserved ? `, and ${reserved} reserved for other users` : "";
  return [`Available: ${free > 0 ? `${free} (${each})` : "none"}${kept}`, ...causes].join("\n           ");
}

function heavyLine(command: HeavyCommand): string {
  const age = formatDuration(Date.now() - Date.parse(command.since));
  return lines([command.id, `${describeHeavy(command)} has been ${command.state} for ${age}`], "  ");
}

function describeHost({ capacity, seats, heavy, maintenance }: Status, { processes, version, fleet }: OfOwner): string {
  const slots = Object.entries(capacity.platforms).map(
    ([
      name,
      {
        running: { used, limit },
      },
    ]) => (limit > 0 ? `${name} ${used}/${limit}` : `${name} off${used > 0 ? ` with ${used} running` : ""}`),
  );
  const pids = Object.entries(processes ?? {}).map(([name, process]) => `${name} ${process?.pid ?? "down"}`);
  return lines([
    processes && `Processes: ${pids.join(", ")}${version ? ` (release ${version})` : ""}`,
    fleet && `Fleet:     ${describeStanding(fleet)}`,
    `Running:   ${capacity.running.used} of ${capacity.running.limit} (${slots.join(", ")})`,
    describeFree(capacity),
    seats.length > 0 && `Seats:     ${seats.map(({ name, pid }) => `${name} (pid ${pid})`).join(", ")}`,
    heavy.length > 0 && `Heavy:     ${heavy.map(heavyLine).join("\n           ")}`,
    describeMaintenance(maintenance),
  ]);
}

export function describeStatus(status: Status, ofOwner: OfOwner = {}): string {
  const { leases, line = [], devices, external, warnings } = status;
  const unleased = devices
    .filter(({ leaseId }) => !leases.some(({ id }) => id === leaseId))
    .map(({ name, state, shape, problem }) => [name, state, describeShape(shape), problem ?? ""]);
  for (const { udid, name, holders } of external) {
    const usedBy = holders.length > 0 ? ` Used by ${describeProcesses(holders)}.` : "";
    unleased.push([udid, "external", name, `Booted by hand, outside simhost.${usedBy}`]);
  }
  const sections = [
    describeHost(status, ofOwner),
    status.hosts && describeFleetHosts(status.hosts),
    describeLeases(status),
    lines(
      leases
        .filter(isSeatSimulator)
        .map(({ id, seat, notice }) => seat && notice && `${id} (${seat.simulatorName}): ${notice}`),
    ),
    line.length > 0 && describeLine(line),
    unleased.length > 0 && table(["OTHER DEVICE", "STATE", "SHAPE", "NOTE"], unleased),
    ...devices
      .filter(({ state, leaseId }) => state === "maintenance" && leaseId)
      .map(({ leaseId, problem }) => `The device of ${leaseId} is in maintenance. ${problem}`),
    devices.some(needsQuarantineCommand) &&
      "A quarantined device keeps its slot until the host manages to remove it. See `simhost quarantine --help`.",
    status.isCut && "The fleet has more than fits here, so these lists are cut short. Your own leases come first.",
    describeWarnings(warnings),
  ];
  return lines(sections, "\n\n");
}
