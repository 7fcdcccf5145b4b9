/** Watches from outside: what each host tells its owner, and what is really on the machine. */
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { FLEET_PREFIX } from "../../src/contract/fleet.ts";
import { processesNaming } from "../support/commands.ts";
import { STRANGER } from "./bystanders.ts";

export const DEVICE_FOLDERS = { web: "web", android: "android", ios: "ios-instances" };

/** An engine is named after its lease, unless it started ahead of it. */
const isEngines = (family) => /^(lease|engine)-/.test(family);

/** An update tries its release on a host of its own, whose home is among the releases. */
const IN_A_TRIAL = /\/releases\/release-\w+\/(allocator|engines)\//;

const withoutPrefix = (userId) => userId?.replace(FLEET_PREFIX, "");

/** A host's own view of a lease, in the words of the gateway's. */
const seenOn = ({ name }, lease) => ({ ...lease, host: name, ownerUserId: withoutPrefix(lease.ownerUserId) });

export function foldersIn(dir) {
  return existsSync(dir) ? readdirSync(dir).filter((name) => !name.startsWith(".") && !name.startsWith(STRANGER)) : [];
}

/** The run's own browsers, emulators, engines with their helpers, and adb server, which all name its folder. */
export function processesOf(host) {
  return processesNaming(`${host.scratch}/`).flatMap(({ pid, command }) => {
    const family = /(?:SIMHOST_FAMILY|--simhost-family)=(\S+)/.exec(command)?.[1];
    if (!family || IN_A_TRIAL.test(command)) return [];
    const kinds = {
      engine: command.includes("internal/daemon.js"),
      // Before web, since an engine's xcodebuild has its mark in a flag, as a browser does.
      helper: isEngines(family),
      web: command.includes("--simhost-family=") && !command.includes("--type="),
      device: command.includes("programs/device.js"),
      android: command.includes("programs/emulator -avd"),
      adb: command.includes("nodaemon server"),
    };
    return [{ pid, family, kind: Object.keys(kinds).find((kind) => kinds[kind]) ?? "other" }];
  });
}

export class Observer {
  #world;

  constructor(world) {
    this.#world = world;
  }

  async watch(machine) {
    while (!this.#world.calm.aborted) {
      this.takeCensus(machine);
      await Promise.all([this.status(machine), pause(1000)]);
    }
  }

  status(machine) {
    return this.#world.history.record({ op: "status", host: machine.name }, async () => {
      const { leases, devices, capacity, maintenance, warnings, line } = await machine.owner.status();
      return { leases: leases.map((lease) => seenOn(machine, lease)), devices, capacity, maintenance, warnings, line };
    });
  }

  takeCensus({ host, home, name: hostName } = this.#world.machines[0]) {
    const { history, mode } = this.#world;
    const start = Date.now();
    const look = () => {
      const running = mode.isInstant ? [] : processesOf(host);
      const familiesOf = (test) => [...new Set(running.filter(test).map(({ family }) => family))];
      const devices = Object.entries(DEVICE_FOLDERS).map(([platform, folder]) => [
        platform,
        { folders: foldersIn(join(home.devices, folder)), running: familiesOf(({ kind }) => kind === platform) },
      ]);
      return { devices: Object.fromEntries(devices), engines: familiesOf(({ family }) => isEngines(family)) };
    };
    const census = look();
    // A look takes time, so it can show a device and its successor. What a second one shows too was there together.
    for (const [platform, lists] of Object.entries(census.devices)) {
      for (const [name, list] of Object.entries(lists))
        if (list.length > mode.limits[platform])
          lists[name] = look().devices[platform][name].filter((id) => list.includes(id));
    }
    history.add({ op: "census", start, host: hostName, ...census });
  }

  /** Adds the host's last word on its leases, even those that no user heard of, its audit, and the tools' downloads. */
  async closeTheBooks(machine) {
    const { history } = this.#world;
    const { owner, host, name } = machine;
    const seen = history.entries.flatMap(({ lease, leases }) => leases ?? lease ?? []);
    const { leases: listed } = await owner.leases({ ended: true, limit: 1000 });
    const byId = new Map(listed.map((lease) => [lease.id, lease]));
    for (const { id } of seen.filter((lease) => lease.host === name))
      if (!byId.has(id)) byId.set(id, await owner.lease(id));
    for (const lease of byId.values()) {
      const audit = await owner.daemon.call("audit", { subject: lease.id, limit: 10_000 });
      const acquirers = audit.flatMap(({ action, userId }) =>
        action.startsWith("acquire") ? withoutPrefix(userId) : [],
      );
      history.add({ op: "books", leaseId: lease.id, lease: seenOn(machine, lease), acquirers });
    }
    history.add({
      op: "downloads",
      calls: host.tools?.calls(/^sdkmanager .*system-images|^xcodebuild .*-download/) ?? [],
    });
  }
}
