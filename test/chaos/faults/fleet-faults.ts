/** What can befall a gateway, its database and its links. */
import { runningProcess } from "../../../src/home/service-record.ts";
import { signalIfAlive } from "../../../src/system/process/processes.ts";
import { freeze } from "./host-faults.ts";

async function someReplica({ world: { fleet }, random }) {
  const replica = random.pick(fleet.replicas);
  return { replica, victim: await runningProcess(replica.ownHome, "gateway") };
}

function withoutDatabase(dealer, kind, begin, end) {
  const { fleet, history } = dealer.world;
  const ms = dealer.duration();
  dealer.alone(fleet.postgres, async () => {
    const { start } = dealer.note(kind, { ms });
    await begin(fleet.postgres);
    await dealer.rest(ms);
    await end(fleet.postgres);
    history.add({ op: "database-down", start });
  });
}

/** `harm` returns how many connections it has struck. */
function harmLink(dealer, machine, kind, harm) {
  const [link, ms] = [dealer.world.fleet.links.get(machine), dealer.duration()];
  dealer.alone(link, async () => {
    if (harm(link) > 0) dealer.note(kind, { host: machine.name, ms });
    await dealer.rest(ms);
    link.mend();
  });
}

export const FLEET_FAULTS = {
  async "kill replica"(dealer) {
    const { replica, victim } = await someReplica(dealer);
    if (!victim) return;
    dealer.world.fleet.killed.add(replica);
    dealer.note("kill replica", victim);
    await signalIfAlive(victim, "SIGKILL");
  },

  "stop replica": async (dealer) => freeze(dealer, (await someReplica(dealer)).victim, "stop replica"),

  "kill postgres": (dealer) =>
    withoutDatabase(
      dealer,
      "kill postgres",
      (postgres) => postgres.kill(),
      (postgres) => postgres.start(),
    ),

  "stop postgres": (dealer) =>
    withoutDatabase(
      dealer,
      "stop postgres",
      (postgres) => postgres.freeze(),
      (postgres) => postgres.thaw(),
    ),

  /** Half of the cuts leave the host its link to one replica, so that the replicas disagree about it. */
  "cut link"(dealer, machine) {
    const { world, random } = dealer;
    const ports = random.chance(0.5) ? [random.pick(world.fleet.ports)] : world.fleet.ports;
    harmLink(dealer, machine, "cut link", (link) => link.cut(ports));
  },

  "stall link": (dealer, machine) => harmLink(dealer, machine, "stall link", (link) => link.stall()),

  "drain host"(dealer, { name }) {
    const { fleet, history } = dealer.world;
    const ms = 3 * dealer.duration();
    const drain = (isDraining) => dealer.insist(() => fleet.ask("drainHost", { name, isDraining }));
    dealer.alone(`drain ${name}`, async () => {
      await drain(true);
      const { start } = dealer.note("drain host", { host: name, ms });
      await dealer.rest(ms);
      history.add({ op: "drained", start, host: name });
      await drain(false);
    });
  },
};
