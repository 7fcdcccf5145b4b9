import { Registry } from "prom-client";
import type { Fault } from "../../contract/faults.ts";
import { addCommonGauges, gaugesIn, type Sample, SLOT_GAUGES, slotsByPlatform } from "../../monitoring/gauges.ts";
import { capacityOfFleet, capacityOfHost } from "../hosts/capacity.ts";
import type { HostView } from "../hosts/fleet.ts";
import { countHosts, type Held } from "./status.ts";

/** The fleet's gauges have the names of a single host's, so that its dashboards go on working. `waiting` is unset without the database. */
export function renderMetrics(held: Held, faults: Fault[], waiting: number | undefined): Promise<string> {
  const [hosts, registry] = [[...held.keys()], new Registry()];
  const gauge = gaugesIn(registry);
  const ofEach = (name: string, help: string, read: (host: HostView) => number | boolean): void =>
    gauge(
      `host_${name}`,
      help,
      hosts.map((host) => [{ host: host.name }, Number(read(host))]),
    );

  addCommonGauges(gauge, { capacity: capacityOfFleet(hosts), leases: [...held.values()].flat(), faults });
  gauge("database_up", "1 while this replica can read its database.", [[{}, Number(waiting !== undefined)]]);
  gauge("waits", "Requests that wait their turn.", waiting === undefined ? [] : [[{}, waiting]]);
  gauge(
    "hosts",
    "The fleet's hosts, as this replica sees them.",
    Object.entries(countHosts(hosts)).map(([state, count]) => [{ state }, count]),
  );

  gauge(
    "host_info",
    "Always 1.",
    hosts.map(({ name, release }) => [{ host: name, release }, 1]),
  );
  ofEach("up", "1 while the host is linked to this replica.", ({ link }) => link !== undefined);
  ofEach("draining", "1 while the host is drained.", ({ isDraining }) => isDraining);
  ofEach("maintenance", "1 during the host's maintenance or pause.", ({ status }) => Boolean(status?.maintenance));
  ofEach("warnings", "The warnings in the host's status.", ({ status }) => status?.warnings.length ?? 0);
  ofEach("leases", "The host's live leases.", (host) => held.get(host)?.length ?? 0);
  ofEach(
    "quarantined_devices",
    "The host's devices in quarantine.",
    ({ status }) => status?.devices.filter(({ state }) => state === "quarantined").length ?? 0,
  );
  const slots = hosts.flatMap((host) =>
    slotsByPlatform(capacityOfHost(host)).map(([platform, of]) => ({ labels: { host: host.name, platform }, of })),
  );
  for (const { name, help, read } of SLOT_GAUGES)
    gauge(
      `host_${name}`,
      help,
      slots.map(({ labels, of }): Sample => [labels, read(of)]),
    );
  return registry.metrics();
}
