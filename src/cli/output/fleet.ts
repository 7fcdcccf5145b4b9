import type { FleetHost } from "../../contract/fleet.ts";
import type { FleetStanding } from "../../contract/frontend-protocol.ts";
import { lines, table } from "./output.ts";

export function describeFleetHosts(hosts: FleetHost[]): string {
  const rows = hosts.map(({ name, state, capacity: { running, free }, leases, release }) => [
    name,
    state,
    `${running.used} of ${running.limit}`,
    String(free ?? ""),
    String(leases ?? ""),
    release,
  ]);
  return table(["HOST", "STATE", "RUNNING", "AVAILABLE", "LEASES", "RELEASE"], rows, "The fleet has no hosts.");
}

export function describeStanding({ url, name, state, linked, replicas, problem }: FleetStanding): string {
  const texts = {
    linked: `${name}, linked to ${replicas > 1 ? `${linked} of ${replicas} replicas of ` : ""}${url}`,
    cut_off: lines([`${name}, cut off from ${url}.`, problem?.message], " "),
    joining: `${name}, whose \`simhost join\` to ${url} did not finish`,
    leaving: `${name}, leaving ${url}`,
    removed: `${name}, which was removed from ${url}`,
  };
  return texts[state];
}
