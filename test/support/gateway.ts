import { join } from "node:path";
import { afterAll, expect, onTestFinished } from "vitest";
import { writePrivateFile } from "../../src/system/fs/files.ts";
import { BASE_ENV, clearScratch, ROOT, scratchDir } from "./commands.ts";
import { InstantHost } from "./host.ts";
import { ownPort } from "./ports.ts";
import { TestPostgres } from "./postgres.ts";
import { TestReplica } from "./replica.ts";

/** A fleet, which is also its own first replica. */
export class TestGateway extends TestReplica {
  replicas = [this];
  /** Each has its `name` in the fleet: host-1, host-2 and so on. */
  hosts = [];
  /** Set if it started a server of its own. */
  postgres;
  databaseUrl;

  constructor() {
    super(scratchDir(), "gateway-1");
  }

  /** For one test, which disposes of it. Nothing is running yet. */
  static forTest() {
    const gateway = new TestGateway();
    onTestFinished(() => gateway.dispose());
    return gateway;
  }

  static start(options) {
    return TestGateway.forTest().startFleet(options);
  }

  /** For all of a file's tests. */
  static shared(options) {
    const gateway = new TestGateway();
    afterAll(() => gateway.dispose());
    return gateway.startFleet(options);
  }

  /**
   * `database` is "sqlite", "postgres" for a server of its own, or a database's address. `hosts` is a number, or a list
   * with the settings of each. `Host` is `TestHost` for real browsers.
   */
  async startFleet({
    settings = {},
    replicas = 1,
    database = replicas > 1 ? "postgres" : "sqlite",
    env = {},
    hosts = 0,
    Host = InstantHost,
  } = {}) {
    if (database === "postgres") this.postgres = new TestPostgres();
    if (database !== "sqlite") this.databaseUrl = (await (await this.postgres?.start())?.newDatabase()) ?? database;
    const shared = { ...env, ...(this.databaseUrl && { SIMHOST_DATABASE_URL: this.databaseUrl }) };
    Object.assign(this.env, shared);
    for (let number = 2; number <= replicas; number++)
      this.replicas.push(new TestReplica(this.scratch, `gateway-${number}`, shared));
    for (const replica of this.replicas) replica.configure(settings);
    // With no load balancer in front of them, hosts find several replicas only at their own addresses.
    for (const replica of replicas > 1 && !settings.listen ? this.replicas : []) {
      const listen = `127.0.0.1:${await ownPort()}`;
      replica.configure({ advertise: `https://${listen}`, ...settings, listen });
    }
    await Promise.all(this.replicas.map((replica) => replica.start()));
    const each = Array.isArray(hosts) ? hosts : Array.from({ length: hosts }, () => ({}));
    await Promise.all(each.map(async (own) => this.join(await this.newHost(own, Host).start())));
    return this;
  }

  /** Call it before `startFleet`. The function that it returns lets that much time pass for the first replica. */
  useWoundClock() {
    const [file, preload] = [join(this.scratch, "wound-ms"), join(this.scratch, "wound-clock.mjs")];
    const from = JSON.stringify(join(ROOT, "test/support/wound-clock.js"));
    const follow = `followClock(${JSON.stringify(file)}, { movesTimeOfDay: true });`;
    writePrivateFile(preload, `import { followClock } from ${from};\n${follow}`);
    writePrivateFile(file, "0");
    this.env.NODE_OPTIONS = `${BASE_ENV.NODE_OPTIONS ?? ""} --import=${preload}`;
    return (ms) => writePrivateFile(file, String(ms));
  }

  /** A host that the fleet disposes of. It is not running, and has not joined. */
  newHost(settings = {}, Host = InstantHost) {
    const host = Object.assign(new Host().configure(settings), { name: `host-${this.hosts.length + 1}` });
    this.hosts.push(host);
    return host;
  }

  /** It returns once every replica has a link. */
  async join(host, name = host.name) {
    await this.admit(host, name);
    await this.untilLinked(host);
    return host;
  }

  untilLinked(host, replicas = this.replicas.length) {
    return super.untilLinked(host, replicas);
  }

  async dispose() {
    const hosts = await Promise.allSettled(this.hosts.map((host) => host.dispose()));
    await Promise.all(this.replicas.map((replica) => replica.kill()));
    await this.postgres?.dispose();
    expect(clearScratch(this.scratch)).toEqual([]);
    expect(hosts.filter(({ status }) => status === "rejected")).toEqual([]);
  }
}
