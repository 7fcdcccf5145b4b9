import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { afterAll, afterEach, expect, inject, onTestFinished, vi } from "vitest";
import { connectAllocator } from "../../src/allocator/client.ts";
import { LocalHost } from "../../src/client/local-host.ts";
import { FLEET_PREFIX } from "../../src/contract/fleet.ts";
import { connectDaemon } from "../../src/daemon/client.ts";
import { privateServerEnvironment } from "../../src/drivers/android/adb.ts";
import { connectFrontend } from "../../src/frontend/client.ts";
import { install } from "../../src/home/install.ts";
import { Home } from "../../src/home/paths.ts";
import { readPin } from "../../src/home/pin.ts";
import { programPath } from "../../src/home/release.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { hostSettings, setSetting } from "../../src/home/settings.ts";
import { settingIn } from "../../src/home/settings-files.ts";
import { connectSupervisor } from "../../src/supervisor/client.ts";
import { sleep, systemClock } from "../../src/system/async/clock.ts";
import { readIfPresent, writePrivateFile } from "../../src/system/fs/files.ts";
import { spawnDetached } from "../../src/system/process/exec.ts";
import { identify, waitForExit } from "../../src/system/process/processes.ts";
import {
  AGENT_DEVICE,
  BASE_ENV,
  clearScratch,
  INSTANT_ROOT,
  launch,
  processesNaming,
  ROOT,
  scratchDir,
} from "./commands.ts";
import { GatewayInFront } from "./gateway-in-front.ts";
import { FAIL_BOOTS, STALL_BOOTS } from "./instant/web-driver.ts";
import { ANY_PORT, ownPort } from "./ports.ts";
import { StandIns } from "./stand-ins.ts";
import { TestUser } from "./user.ts";

/** The machine that runs the tests may itself be busy or nearly full. */
const TEST_SETTINGS = {
  listen: ANY_PORT,
  "capacity.running": 3,
  "disk.floorBytes": 0,
  "pressure.maxLoadRatio": 1000,
  "pressure.minAvailableMemoryRatio": 0,
};

/** Issuing them is slow, so hosts share the first one's, unless a test is about certificates. */
let certificates = null;

// biome-ignore-start lint/complexity/noThisInStatic: an InstantHost is made by the same functions.
/** A real host in a folder of its own, driven through the built CLI. */
export class TestHost {
  /** The release that it is started from. */
  release = ROOT;
  scratch = scratchDir();
  home;
  env;
  url;
  caFile;
  /** Set in the `gateway` project, where `url` and `caFile` are its. */
  gateway = process.env.TEST_THROUGH_GATEWAY ? new GatewayInFront(this) : undefined;
  #simulatorService;

  constructor({ home = "home", env = {}, hasOwnAuthority = false } = {}) {
    this.hasOwnAuthority = hasOwnAuthority;
    this.home = join(this.scratch, home);
    this.env = { SIMHOST_HOME: this.home, ...env };
  }

  /** For one test, which disposes of it. */
  static forTest(options) {
    const host = new this(options);
    onTestFinished(() => host.dispose());
    return host;
  }

  static start(settings, options) {
    return this.forTest(options).configure(settings).start();
  }

  /** A host whose Xcode and Android SDK are the stand-ins in `tools`. Other tests' emulators count as hand-booted. */
  static withStandIns(settings) {
    return this.forTest().useStandIns(settings);
  }

  /** For all of a file's tests. Each ends with no lease held. */
  static async shared(settings) {
    const host = new this().configure(settings);
    host.disposeAfterFile();
    await host.start();
    afterEach(async () => {
      const owner = new LocalHost(new Home(host.home));
      await Promise.all((await owner.status()).leases.map(({ id }) => owner.forceRelease(id)));
      await host.gateway?.untilHost(({ leases }) => leases === 0);
    });
    return host;
  }

  // biome-ignore-end lint/complexity/noThisInStatic: the functions that make hosts end here.

  /** Also if all of the file's tests are skipped. */
  disposeAfterFile() {
    appendFileSync(inject("sharedHostsFile"), `${this.scratch}\n`);
    afterAll(() => this.dispose());
  }

  useStandIns(settings) {
    this.tools = new StandIns(join(this.scratch, "tools"));
    Object.assign(this.env, this.tools.env);
    // All that the host looks for of CoreSimulatorService is its process.
    this.#simulatorService = spawn("/bin/sleep", ["600"], {
      argv0: "/XPCServices/com.apple.CoreSimulator.CoreSimulatorService",
      env: {},
      stdio: "ignore",
    });
    const room = { "capacity.running": 20, "capacity.ios.running": 5, "capacity.android.running": 20 };
    return this.configure({ ...room, ...settings });
  }

  configure(settings = {}) {
    const home = new Home(this.home);
    install(home);
    this.settings = settings;
    const [own, gateways] = this.gateway ? GatewayInFront.split(settings) : [settings];
    this.gateway?.configure(gateways);
    for (const [key, value] of Object.entries({ ...TEST_SETTINGS, ...own })) setSetting(home, key, value);
    return this;
  }

  /** As `config set`, without the CLI's start-up time. */
  async set(settings) {
    const home = new Home(this.home);
    const [own, gateways] = this.gateway ? GatewayInFront.split(settings) : [settings];
    await this.gateway?.set(gateways);
    for (const [key, value] of Object.entries(own)) setSetting(home, key, value);
    const clients = {
      supervisor: connectSupervisor(home),
      allocator: connectAllocator(home, "admin"),
      daemon: connectDaemon(home, "admin"),
    };
    for (const [service, client] of Object.entries(clients)) {
      if (await runningProcess(home, service)) await client.call("reloadConfig", {});
      client.close();
    }
  }

  /** The live records of one of a service's tables. */
  records(service, table) {
    using database = new DatabaseSync(new Home(this.home).database(service), { readOnly: true, timeout: 5000 });
    return database
      .prepare(`SELECT record FROM ${table} WHERE finished_at IS NULL ORDER BY rowid`)
      .all()
      .map(({ record }) => JSON.parse(record));
  }

  /** The next start believes that the machine has restarted. */
  async reboot() {
    await this.cli("stop");
    const database = new DatabaseSync(new Home(this.home).database("allocator"));
    database.exec(`UPDATE facts SET value = '"an earlier boot"' WHERE name = 'bootId'`);
    database.close();
    return this.start();
  }

  enginePid(leaseId) {
    const { engineId = leaseId } = this.records("daemon", "leases").find(({ id }) => id === leaseId) ?? {};
    return processesNaming(`SIMHOST_FAMILY=${engineId}`).find(({ command }) => command.includes("internal/daemon.js"))
      ?.pid;
  }

  /** The stock CLI with an ordinary daemon of the host's own OS user, which can reach the host's adb server and device set. */
  async ordinaryDaemon(...args) {
    const { port = await ownPort() } = JSON.parse(
      readIfPresent(join(this.home, "allocator/devices/adb/server.json")) ?? "{}",
    );
    const env = { ...this.tools.env, ...privateServerEnvironment(port) };
    if (args.includes("ios"))
      env.AGENT_DEVICE_IOS_SIMULATOR_DEVICE_SET = join(this.home, "allocator/devices/ios-instances");
    const run = (...words) => launch(AGENT_DEVICE, words, { env, cwd: this.scratch }).finished;
    return run(...args).finally(() => args[0] === "open" && run("daemon", "stop"));
  }

  /** As `start --detach` does it, without the CLI's start-up time. */
  async start() {
    const home = new Home(this.home);
    // A host keeps its first port, and while it is stopped the system could give one of its own choice to another test.
    if (this.settings && !this.settings.listen && settingIn(hostSettings(home), "listen") === ANY_PORT)
      setSetting(home, "listen", `127.0.0.1:${await ownPort()}`);
    if (!this.hasOwnAuthority && !existsSync(home.tls))
      for (const [name, text] of certificates ?? []) writePrivateFile(join(home.tls, name), text);
    const env = { ...BASE_ENV, ...this.env };
    const program = programPath("supervisor", readPin(home)?.current.root ?? this.release);
    const child = spawnDetached(process.execPath, [program, home.root], {
      env,
      cwd: home.root,
      logFile: home.log("supervisor"),
      ipc: true,
    });
    child.channel.ref();
    const [report] = await Promise.race([once(child, "message"), once(child, "disconnect")]);
    if (!report || report.problem) throw new Error(report?.problem.message ?? "The supervisor ended as it started");
    const frontend = connectFrontend(home, 5000);
    const endpoint = await frontend.call("endpoint", {}).finally(() => frontend.close());
    if (!this.hasOwnAuthority && existsSync(home.tls))
      certificates ??= readdirSync(home.tls).map((name) => [name, readFileSync(join(home.tls, name), "utf8")]);
    await this.gateway?.link();
    const { url, caFile } = this.gateway ?? endpoint;
    return Object.assign(this, { url, caFile });
  }

  async killEngine(leaseId) {
    const engine = await identify(this.enginePid(leaseId));
    process.kill(engine.pid, "SIGKILL");
    await waitForExit(engine, AbortSignal.timeout(30_000));
    // The daemon hears of the closed connection a moment later.
    await sleep(systemClock, 100);
  }

  launch(...args) {
    if (this.gateway && args[0] === "tokens") return this.gateway.launch("gateway", ...args);
    return launch(join(this.release, "bin/simhost.js"), args, {
      env: { ...this.env, AGENT_DEVICE_HOME: join(this.scratch, "stock") },
      cwd: this.scratch,
    });
  }

  cli(...args) {
    return this.launch(...args).finished;
  }

  async json(...args) {
    return (await this.cli(...args, "--json")).json;
  }

  async user(userId, terms = {}) {
    return new TestUser(this, await this.askFrontend("createToken", { userId, ...terms }));
  }

  /** What the host's own records and its audit call a user or a token. */
  nameOf(id) {
    return this.gateway ? FLEET_PREFIX + id : id;
  }

  /** The process that users talk to. */
  apiProcess() {
    return this.gateway
      ? runningProcess(this.gateway.ownHome, "gateway")
      : runningProcess(new Home(this.home), "frontend");
  }

  askFrontend(method, input = {}) {
    if (this.gateway?.answers(method)) return this.gateway.ask(method, input);
    const frontend = connectFrontend(new Home(this.home), 30_000);
    return frontend.call(method, input).finally(() => frontend.close());
  }

  /** Call it before `start`. The function that it returns sets the host's clock that far ahead of the real one. */
  useMovableClock() {
    const file = join(this.scratch, "clock-shift");
    const preload = `--import=${join(ROOT, "test/support/shifted-clock.js")}`;
    Object.assign(this.env, { NODE_OPTIONS: `${BASE_ENV.NODE_OPTIONS ?? ""} ${preload}`, TEST_CLOCK_SHIFT_FILE: file });
    writePrivateFile(file, "0");
    return (ms) => writePrivateFile(file, String(ms));
  }

  /** Kills a service outright, and waits until its replacement answers. */
  async kill(service) {
    const home = new Home(this.home);
    const victim = await runningProcess(home, service);
    process.kill(victim.pid, "SIGKILL");
    await waitForExit(victim, AbortSignal.timeout(30_000));
    if (service === "supervisor") return this.start();
    const connect = {
      allocator: connectAllocator,
      daemon: connectDaemon,
      frontend: (at, _as, ms) => connectFrontend(at, ms),
    };
    await connect[service](home, "admin", 60_000).connect();
    await this.gateway?.link();
  }

  /** The processes and folders of browsers and engines. */
  remains() {
    const roots = [join(this.home, "allocator/devices/web"), join(this.home, "engines")];
    return roots.flatMap((root) => [
      ...processesNaming(`${root}/`).map(({ command }) => command.slice(0, 200)),
      ...(existsSync(root) ? readdirSync(root).filter((name) => !name.startsWith(".")) : []),
    ]);
  }

  browserPid(deviceId) {
    const rows = processesNaming(`--simhost-family=${deviceId}`);
    return rows.find(({ command }) => !command.includes("--type=")).pid;
  }

  async dispose() {
    const home = new Home(this.home);
    const supervisor = await runningProcess(home, "supervisor");
    const stopping =
      supervisor && connectSupervisor(home, 5000).call("stop", { release: true }, { timeoutMs: 150_000 });
    if (!(await stopping?.catch(() => undefined))) await this.cli("stop", "--release");
    await this.gateway?.kill();
    this.#simulatorService?.kill();
    await this.beforeDispose?.();
    // A stand-in simulator's process takes a moment to notice its shutdown.
    await vi.waitUntil(() => processesNaming(this.scratch).length === 0, 30_000).catch(() => {});
    expect(clearScratch(this.scratch)).toEqual([]);
  }
}

/** The same four processes, with web devices and engines that take no time. For tests that drive no page. */
export class InstantHost extends TestHost {
  release = INSTANT_ROOT;

  /** Keeps web devices booting until the returned function is called, or the test ends. */
  stallBoots() {
    const file = join(new Home(this.home).devices, STALL_BOOTS);
    const resume = () => rmSync(file, { force: true });
    writePrivateFile(file, "");
    onTestFinished(resume);
    return resume;
  }

  /** Makes web devices fail to boot until the test ends. */
  failBoots(cause) {
    const file = join(new Home(this.home).devices, FAIL_BOOTS);
    writePrivateFile(file, cause);
    onTestFinished(() => rmSync(file, { force: true }));
  }
}
