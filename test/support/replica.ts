import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { vi } from "vitest";
import { decodeInvitation } from "../../src/contract/tokens.ts";
import { connectGateway, gatewayHomeIn, gatewaySettings, installGateway } from "../../src/home/gateway-home.ts";
import { Home } from "../../src/home/paths.ts";
import { programPath } from "../../src/home/release.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { setIn, settingIn } from "../../src/home/settings-files.ts";
import { spawnDetached } from "../../src/system/process/exec.ts";
import { signalIfAlive, waitForExit } from "../../src/system/process/processes.ts";
import { BASE_ENV, launch, ROOT, SIMHOST } from "./commands.ts";
import { ANY_PORT, ownPort } from "./ports.ts";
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
    for (const [key, value] of Object.entries({ listen: ANY_PORT, ...settings }))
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
    const [{ root }, settings] = [this.ownHome, gatewaySettings(this.ownHome)];
    if (settingIn(settings, "listen") === ANY_PORT) setIn(settings, "listen", `127.0.0.1:${await ownPort()}`);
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

  /** As `gateway hosts invite` and `join`, without the CLI's start-up time. `through` is another address of it. */
  async admit(host, name, through) {
    const { url, token } = decodeInvitation((await this.ask("inviteHost", { name })).invitation);
    await host.askFrontend("joinFleet", { url: through ?? url, token, name, ca: readFileSync(this.caFile, "utf8") });
  }

  untilLinked(host, replicas = 1) {
    return vi.waitUntil(async () => (await host.askFrontend("fleet"))?.linked >= replicas, 60_000);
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
