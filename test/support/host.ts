import { existsSync, readdirSync, readFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, vi } from "vitest";
import { connectAllocator } from "../../src/allocator/client.ts";
import { connectDaemon } from "../../src/daemon/client.ts";
import { connectFrontend } from "../../src/frontend/client.ts";
import { install } from "../../src/supervisor/install.ts";
import { setSetting } from "../../src/system/config-files.ts";
import { Home } from "../../src/system/home.ts";
import { waitForExit } from "../../src/system/processes.ts";
import { runningProcess } from "../../src/system/service-record.ts";
import { AGENT_DEVICE, clearScratch, launch, processesNaming, SIMHOST, scratchDir, succeeded } from "./commands.ts";
import { StandIns } from "./stand-ins.ts";

export const PIXEL = ["--platform", "web", "--device", "Pixel 8"];
export const PIXEL_SHAPE = { platform: "web", deviceType: "Pixel 8" };

/** The machine that runs the tests may itself be busy or nearly full. */
const TEST_SETTINGS = {
  listen: "127.0.0.1:0",
  "capacity.running": 3,
  "disk.floorBytes": 0,
  "pressure.maxLoadRatio": 1000,
  "pressure.minAvailableMemoryRatio": 0,
  "web.allowLoopback": true,
};

/** A real host in a folder of its own, driven through the built CLI. */
export class TestHost {
  scratch = scratchDir();
  home;
  env;
  url;
  caFile;

  constructor({ home = "home", env = {} } = {}) {
    this.home = join(this.scratch, home);
    this.env = { SIMHOST_HOME: this.home, ...env };
  }

  /** For one test, which disposes of it. */
  static forTest(options) {
    const host = new TestHost(options);
    onTestFinished(() => host.dispose());
    return host;
  }

  static start(settings, options) {
    return TestHost.forTest(options).configure(settings).start();
  }

  /** A host whose Xcode and Android SDK are the stand-ins in `tools`. Other tests' emulators count as hand-booted. */
  static withStandIns(settings) {
    const host = TestHost.forTest();
    host.tools = new StandIns(join(host.scratch, "tools"));
    Object.assign(host.env, host.tools.env);
    const room = { "capacity.running": 20, "capacity.ios.running": 5, "capacity.android.running": 20 };
    return host.configure({ ...room, "health.intervalSeconds": 1, ...settings });
  }

  configure(settings = {}) {
    const home = new Home(this.home);
    install(home);
    for (const [key, value] of Object.entries({ ...TEST_SETTINGS, ...settings })) setSetting(home, key, value);
    return this;
  }

  async start(...flags) {
    Object.assign(this, (await succeeded(this.cli("start", "--detach", "--json", ...flags))).json);
    return this;
  }

  launch(...args) {
    return launch(SIMHOST, args, {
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

  async user(userId) {
    return new TestUser(this, await connectFrontend(new Home(this.home), 30_000).call("createToken", { userId }));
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
    await this.cli("stop", "--release");
    await this.beforeDispose?.();
    // A stand-in simulator's process takes a moment to notice its shutdown.
    await vi.waitUntil(() => processesNaming(this.scratch).length === 0, 3000).catch(() => {});
    expect(clearScratch(this.scratch)).toEqual([]);
  }
}

/** A remote user, with nothing but the host's address, its CA and a token. */
export class TestUser {
  host;
  token;
  invitation;
  dir;

  constructor(host, { userId, credentialId, token, invitation }) {
    Object.assign(this, { host, credentialId, token, invitation, dir: join(host.scratch, `user-${userId}`) });
  }

  get #homes() {
    return { SIMHOST_HOME: this.dir, HOME: this.dir };
  }

  launch(...args) {
    const { url, caFile, scratch } = this.host;
    const env = { ...this.#homes, SIMHOST_URL: url, SIMHOST_TOKEN: this.token, SIMHOST_CA: caFile };
    return launch(SIMHOST, args, { env, cwd: scratch });
  }

  cli(...args) {
    return this.launch(...args).finished;
  }

  async json(...args) {
    return (await this.cli(...args, "--json")).json;
  }

  /** The unmodified agent-device CLI. `env` replaces the base URL for the `connect proxy` style. */
  stock(session, env = { AGENT_DEVICE_DAEMON_BASE_URL: this.host.url }) {
    const all = {
      ...this.#homes,
      ...env,
      ...(session && { AGENT_DEVICE_SESSION: session }),
      AGENT_DEVICE_DAEMON_AUTH_TOKEN: this.token,
      NODE_EXTRA_CA_CERTS: this.host.caFile,
    };
    const attempt = (...args) => launch(AGENT_DEVICE, args, { env: all, cwd: this.host.scratch }).finished;
    return Object.assign(async (...args) => (await succeeded(attempt(...args))).stdout, { attempt });
  }

  open(method, path, { body, headers, signal } = {}) {
    const all = { authorization: `Bearer ${this.token}`, "content-type": "application/json", ...headers };
    const options = { method, headers: all, signal, ca: readFileSync(this.host.caFile), agent: false };
    return new Promise((resolve, reject) => {
      const outgoing = request(this.host.url + path, options, resolve).on("error", reject);
      if (body?.pipe) body.pipe(outgoing);
      else outgoing.end(typeof body === "object" && !Buffer.isBuffer(body) ? JSON.stringify(body) : body);
    });
  }

  async http(method, path, body, options) {
    const response = await this.open(method, path, { body, ...options });
    return { status: response.statusCode, body: JSON.parse(await text(response)) };
  }

  /** Repeats the request through `booting`, as a client would. */
  async acquire(request = {}) {
    const body = { shape: PIXEL_SHAPE, attemptKey: crypto.randomUUID(), ...request };
    for (let tries = 0; tries < 8; tries++) {
      const reply = await this.http("POST", "/v1/leases", body);
      if (reply.body.outcome !== "booting") return reply.body;
    }
    throw new Error("The device never finished booting");
  }

  async rpc(method, params) {
    return (await this.http("POST", "/rpc", { jsonrpc: "2.0", id: "1", method: `agent_device.${method}`, params }))
      .body;
  }

  /** One stock command without the CLI's start-up time. */
  command(session, command, positionals = [], flags = {}) {
    return this.rpc("command", { session, command, positionals, flags, meta: { sessionExplicit: true } });
  }

  async pageText(session) {
    return JSON.stringify(await this.command(session, "snapshot"));
  }
}
