import { readFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { decodeInvitation } from "../../src/contract/tokens.ts";
import { connectGateway } from "../../src/home/gateway-home.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { query, TestPostgres } from "../support/postgres.ts";
import { TestReplica } from "../support/replica.ts";
import { LossyProxy } from "./proxy.ts";

/** A wait that has lapsed is kept for a while, in case its user comes back. */
const LIVE_ROWS = `SELECT 'placement' AS kind, "userId", lane FROM placements
  UNION ALL SELECT 'wait', "userId", lane FROM waits WHERE "isLapsed" = 0`;

/** Replicas on PostgreSQL. Each host dials them through a balancer of its own, so that its links alone can be cut. */
export class Fleet {
  postgres = new TestPostgres();
  replicas = [];
  /** By machine. */
  links = new Map();
  /** The replicas that a fault has ended. Any other that is down has crashed. */
  killed = new Set();
  #databaseUrl;
  #turn = 0;

  async start({ scratch, mode, release }) {
    this.#databaseUrl = await (await this.postgres.start()).newDatabase();
    const env = { SIMHOST_DATABASE_URL: this.#databaseUrl };
    for (let number = 1; number <= mode.replicas; number++)
      this.replicas.push(new TestReplica(scratch, `gateway-${number}`, env).configure());
    await Promise.all(this.replicas.map((replica) => Object.assign(replica, { release: release.root }).start()));
    this.ports = this.replicas.map(({ url }) => Number(new URL(url).port));
    this.caFile = this.replicas[0].caFile;
  }

  async join(machine) {
    const { name, host } = machine;
    const link = await new LossyProxy().listen(this.ports);
    this.links.set(machine, link);
    const { token } = decodeInvitation((await this.ask("inviteHost", { name })).invitation);
    await host.askFrontend("joinFleet", { url: link.url, token, name, ca: readFileSync(this.caFile, "utf8") });
  }

  /** The owner's commands go to each replica in turn. */
  ask(method, input) {
    const gateway = connectGateway(this.replicas[this.#turn++ % this.replicas.length].ownHome, 100);
    return gateway.call(method, input).finally(() => gateway.close());
  }

  async keepRunning(replica, history, signal) {
    while (!signal.aborted) {
      if (!(await runningProcess(replica.ownHome, "gateway"))) {
        if (!this.killed.has(replica)) history.add({ op: "crash", home: replica.home });
        this.killed.add(replica);
        const started = await history.record({ op: "start" }, () => replica.start().then(() => ({})));
        if (started.outcome === "ok" && (await runningProcess(replica.ownHome, "gateway"))) this.killed.delete(replica);
      }
      await pause(200);
    }
  }

  /** Those that some replica cannot use. */
  async hostsAway() {
    const lists = await Promise.all(this.replicas.map((replica) => replica.ask("listHosts")));
    return lists.flatMap(({ hosts }) => hosts.filter(({ state }) => state !== "online").map(({ name }) => name));
  }

  /** What the database keeps for leases and waits. With none of those, the replicas must sweep it all away. */
  liveRows() {
    return query(this.#databaseUrl, LIVE_ROWS);
  }

  async stop() {
    for (const link of this.links.values()) link.close();
    await Promise.all(this.replicas.map((replica) => replica.kill()));
    await this.postgres.dispose();
  }
}
