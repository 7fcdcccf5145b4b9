import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, vi } from "vitest";
import { decodeInvitation } from "../../src/contract/tokens.ts";
import { freePort } from "../../src/drivers/android/ports.ts";
import { connectGateway, gatewayHomeIn, gatewaySettings, installGateway } from "../../src/home/gateway-home.ts";
import { Home } from "../../src/home/paths.ts";
import { programPath } from "../../src/home/release.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { setIn } from "../../src/home/settings.ts";
import { spawnDetached } from "../../src/system/process/exec.ts";
import { signalIfAlive, waitForExit } from "../../src/system/process/processes.ts";
import { BASE_ENV, clearScratch, launch, ROOT, SIMHOST, scratchDir } from "./commands.ts";
import { InstantHost } from "./host.ts";
import { TestPostgres } from "./postgres.ts";
import { TestUser } from "./user.ts";

/** One real gateway process. To a `TestUser` it looks like a host. */
export class TestReplica {
  scratch;
  /** Its SIMHOST_HOME. */
  home;
  env;
  /** The release that it is started from. */
  release = ROOT;
  url;
  caFile;

  constructor(scratch, name, env = {}) {
    this.scratch = scratch;
    this.home = join(scratch, name);
    this.env = { SIMHOST_HOME: this.home, ...env };
  }

  get ownHome() {
    return gatewayHomeIn(new Home(this.home));
  }

  configure(settings = {}) {
    installGateway(this.ownHome);
    for (const [key, value] of Object.entries({ listen: "127.0.0.1:0", ...settings }))
      setIn(gatewaySettings(this.ownHome), key, value);
    return this;
  }

  /** As `gateway config set`, without the CLI's start-up time. */
  async set(settings) {
    for (const [key, value] of Object.entries(settings)) {
      setIn(gatewaySettings(this.ownHome), key, value);
      await this.ask("reloadConfig", { changed: key });
    }
  }

  /** As `gateway start --detach` does it. A second start has the port of the first. */
  async start() {
    const { root } = this.ownHome;
    const child = spawnDetached(process.execPath, [programPath("gateway", this.release), root], {
      env: { ...BASE_ENV, ...this.env, SIMHOST_HOME: root },
      cwd: root,
      logFile: this.ownHome.log("gateway"),
      ipc: true,
    });
    child.channel.ref();
    const [report] = await Promise.race([once(child, "message"), once(child, "disconnect")]);
    if (!report || report.problem) throw new Error(report?.problem.message ?? "The gateway ended as it started");
    const { url, caFile } = await this.ask("endpoint");
    return Object.assign(this, { url, caFile });
  }

  /** Calls a method of the owner's socket. */
  ask(method, input = {}) {
    const gateway = connectGateway(this.ownHome, 30_000);
    return gateway.call(method, input).finally(() => gateway.close());
  }

  launch(...args) {
    return launch(SIMHOST, args, { env: this.env, cwd: this.scratch });
  }

  cli(...args) {
    return this.launch(...args).finished;
  }

  async json(...args) {
    return (await this.cli(...args, "--json")).json;
  }

  async user(userId, terms = {}) {
    return new TestUser(this, await this.ask("createToken", { userId, ...terms }));
  }

  /** The same user, whose requests reach this replica. */
  as(user) {
    return Object.assign(new TestUser(this, user), { dir: user.dir });
  }

  /** SIGSTOP freezes it, and SIGCONT lets it go on. */
  async signal(signal) {
    const running = await runningProcess(this.ownHome, "gateway");
    if (running) await signalIfAlive(running, signal);
    return running;
  }

  async kill(signal = "SIGKILL") {
    const running = await this.signal(signal);
    if (running) await waitForExit(running, AbortSignal.timeout(60_000));
  }

  stop() {
    return this.kill("SIGTERM");
  }
}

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
      const listen = `127.0.0.1:${await freePort(0)}`;
      replica.configure({ advertise: `https://${listen}`, ...settings, listen });
    }
    await Promise.all(this.replicas.map((replica) => replica.start()));
    const each = Array.isArray(hosts) ? hosts : Array.from({ length: hosts }, () => ({}));
    await Promise.all(each.map(async (own) => this.join(await this.newHost(own, Host).start())));
    return this;
  }

  /** A host that the fleet disposes of. It is not running, and has not joined. */
  newHost(settings = {}, Host = InstantHost) {
    const host = Object.assign(new Host().configure(settings), { name: `host-${this.hosts.length + 1}` });
    this.hosts.push(host);
    return host;
  }

  /** As `gateway hosts invite` and `join`, without the CLI's start-up time. It returns once every replica has a link. */
  async join(host, name = host.name) {
    const { url, token } = decodeInvitation((await this.ask("inviteHost", { name })).invitation);
    await host.askFrontend("joinFleet", { url, token, name, ca: readFileSync(this.caFile, "utf8") });
    await this.untilLinked(host);
    return host;
  }

  untilLinked(host, replicas = this.replicas.length) {
    return vi.waitUntil(async () => (await host.askFrontend("fleet"))?.linked >= replicas, 60_000);
  }

  async dispose() {
    const hosts = await Promise.allSettled(this.hosts.map((host) => host.dispose()));
    await Promise.all(this.replicas.map((replica) => replica.kill()));
    await this.postgres?.dispose();
    expect(clearScratch(this.scratch)).toEqual([]);
    expect(hosts.filter(({ status }) => status === "rejected")).toEqual([]);
  }
}
