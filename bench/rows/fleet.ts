import { setTimeout as sleep } from "node:timers/promises";
import { ByHand } from "../by-hand.ts";
import { type Figure, inParallel, interleave, median, rounds, timed } from "../figures.ts";
import { BenchGateway } from "../gateway.ts";
import { acquireWith, BenchHost, ENGINE_COMMAND, until } from "../host.ts";
import type { Client } from "../http.ts";
import { cpuMs, residentMB } from "../machine.ts";
import { engineAndProxy } from "./command.ts";

const FEW_HOSTS = 10;
const LEASES_OF_HOST = 10;
/** The default of `leases.maxPerUser`. */
const LEASES_OF_USER = 100;
/** One round of the calls that a gateway keeps open on each link. */
const IDLE_MS = 25_000;

const counted = (count: number): string => count.toLocaleString("en");

async function fill(gateway: BenchGateway, leases: number): Promise<void> {
  await inParallel(Math.ceil(leases / LEASES_OF_USER), async (number) => {
    const user = await gateway.user(`user-${number}`);
    for (let left = Math.min(LEASES_OF_USER, leases - number * LEASES_OF_USER); left > 0; left--)
      await acquireWith(user);
  });
  const { hosts } = await gateway.ask("listHosts", {});
  if (hosts.some(({ state }) => state !== "online")) throw new Error("A host has lost its link");
}

async function timedAcquire(user: Client): Promise<number> {
  const began = performance.now();
  const { id } = await acquireWith(user);
  const ms = performance.now() - began;
  await user.text("DELETE", `/v1/leases/${id}`);
  return ms;
}

async function acquiring(large: BenchGateway, hosts: number, scale: number): Promise<Figure[]> {
  await using small = await BenchGateway.start();
  await small.addSimulatedHosts(FEW_HOSTS);
  await fill(small, FEW_HOSTS * LEASES_OF_HOST);
  // A lane counts against its user for a few seconds after its release, so users take turns.
  const usersOf = (gateway: BenchGateway): Promise<Client[]> =>
    Promise.all(Array.from({ length: 20 }, (_, number) => gateway.user(`timed-${number}`)));
  const sampler = (users: Client[]): (() => Promise<number>) => {
    const turns = (function* (): Generator<Client, never> {
      for (;;) yield* users;
    })();
    return () => timedAcquire(turns.next().value);
  };
  const [few, many] = [sampler(await usersOf(small)), sampler(await usersOf(large))];
  // The larger gateway would otherwise be ahead in compiling its code.
  for (let left = rounds(1000, scale); left > 0; left--) await few();
  const samples = await interleave(rounds(400, scale), rounds(100, scale), { few, many });
  const name = `Acquire with ${counted(hosts)} hosts and ${counted(hosts * LEASES_OF_HOST)} live leases, beside ${FEW_HOSTS} hosts`;
  return [{ name, unit: "ms", ours: samples.many, baseline: samples.few, target: 1.5 }];
}

/** A real host in that fleet has two engines: one for its own user, and one for a user of the fleet. */
async function commanding(gateway: BenchGateway, scale: number): Promise<Figure[]> {
  await using host = await BenchHost.start("real");
  await using hand = new ByHand(host.scratch);
  await host.cli("join", (await gateway.ask("inviteHost", { name: "real" })).invitation);
  const user = await gateway.user("commander");
  const own = await host.acquire();
  await host.client.command(own.lane, "open");
  const { engine, proxy } = await engineAndProxy(host, hand);
  const fleets = await acquireWith(user, { on: "real" });
  await user.command(fleets.lane, "open");
  // Each engine gets as many commands as the other, so that neither is ahead in compiling its code.
  const { direct, proxied, hosted, first, second, third } = await interleave(rounds(1000, scale), rounds(700, scale), {
    direct: () => timed(() => engine.command("lease", ENGINE_COMMAND)),
    first: () => timed(() => user.command(fleets.lane, ENGINE_COMMAND)),
    proxied: () => timed(() => proxy.command("lease", ENGINE_COMMAND)),
    second: () => timed(() => user.command(fleets.lane, ENGINE_COMMAND)),
    hosted: () => timed(() => host.client.command(own.lane, ENGINE_COMMAND)),
    third: () => timed(() => user.command(fleets.lane, ENGINE_COMMAND)),
  });
  for (const client of [engine, proxy]) client.close();
  await host.cli("leave");
  const beyond = (samples: number[], base: number[]): number[] => {
    const baseMs = median(base);
    return samples.map((ms) => ms - baseMs);
  };
  const name = "Latency that the gateway adds to a host's command, beside `agent-device proxy`";
  const ours = beyond([...first, ...second, ...third], hosted);
  return [{ name, unit: "ms", ours, baseline: beyond(proxied, direct), target: 1 }];
}

/** Returns the share of a core that the process takes meanwhile. */
async function leaveIdle(pid: number, ms: number): Promise<number> {
  const before = cpuMs([pid]);
  await sleep(ms);
  return ((cpuMs([pid]) - before) / ms) * 100;
}

async function restart(gateway: BenchGateway): Promise<number> {
  await gateway.cli("stop");
  await gateway.resume();
  const areAllOnline = async (): Promise<boolean> =>
    (await gateway.ask("listHosts", {})).hosts.every(({ state }) => state === "online");
  return timed(() => until(areAllOnline, 500));
}

export async function fleet(scale: number): Promise<Figure[]> {
  const hosts = Math.max(FEW_HOSTS, rounds(1000, scale));
  await using gateway = await BenchGateway.start();
  const pid = await gateway.pid();
  const emptyMB = residentMB([pid]);
  await gateway.addSimulatedHosts(hosts);
  const idleShare = await leaveIdle(pid, IDLE_MS * Math.min(1, scale));
  const idleMB = residentMB([pid]);
  // Before there is any other user, because a user is paced while there is one.
  const commands = await commanding(gateway, Math.min(1, scale));
  const cpuBefore = cpuMs([pid]);
  await fill(gateway, hosts * LEASES_OF_HOST);
  const [leaseCpuMs, fullMB] = [(cpuMs([pid]) - cpuBefore) / (hosts * LEASES_OF_HOST), residentMB([pid])];
  const reader = await gateway.user("reader");
  const { status } = await interleave(5, 2, { status: () => timed(() => reader.text("GET", "/v1/status")) });
  const acquires = await acquiring(gateway, hosts, Math.min(1, scale));
  return [
    ...acquires,
    ...commands,
    { name: "The gateway's memory for each idle host", unit: "MB", ours: [(idleMB - emptyMB) / hosts], target: 0.5 },
    { name: `Its share of a core with ${counted(hosts)} idle hosts`, unit: "%", ours: [idleShare] },
    { name: `Its memory with ${counted(hosts * LEASES_OF_HOST)} live leases`, unit: "MB", ours: [fullMB] },
    { name: "Its CPU time for each new lease, with the host's report and event", unit: "ms", ours: [leaseCpuMs] },
    { name: "Status of that fleet", unit: "ms", ours: status },
    { name: "From the gateway's restart until every host is linked again", unit: "ms", ours: [await restart(gateway)] },
  ];
}
