import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { LocalHost } from "../../src/client/local-host.ts";
import { Home } from "../../src/home/paths.ts";
import { runningProcess } from "../../src/home/service-record.ts";
import { connectSupervisor } from "../../src/supervisor/client.ts";
import { identify, signalIfAlive } from "../../src/system/process/processes.ts";
import { TestHost } from "../support/host.ts";
import { offlineNpm } from "../support/releases.ts";
import { StandIns } from "../support/stand-ins.ts";
import { makeDisk } from "./disk.ts";
import { leakedProcesses, linksInto } from "./leaks.ts";

const STOP_MS = 150_000;

function settingsFor({ limits, pace }) {
  return {
    // Each lease leaves its marks in a page that the run serves on loopback.
    "web.allowLoopback": true,
    // Other hosts' emulators count as running, so the limits that bind are those on managed devices.
    "capacity.running": 50,
    ...Object.fromEntries(
      Object.entries(limits).flatMap(([platform, limit]) => [
        [`capacity.${platform}.running`, 50],
        [`capacity.${platform}.managed`, limit],
      ]),
    ),
    "maintenance.graceSeconds": 1,
    "supervisor.hangSeconds": pace.hangSeconds,
    "uploads.quotaBytes": 4 * 2 ** 20,
  };
}

/** One host of a run, on a disk of its own. Only in a fleet does it have a name. */
export class Machine {
  host = new TestHost({ home: "disk/home" });
  home = new Home(this.host.home);

  constructor(name, { mayMount }) {
    this.name = name;
    this.disk = makeDisk(join(this.host.scratch, "disk"), this.host, { mayMount });
  }

  async start({ mode, release, diaries }, warm) {
    const { host } = this;
    if (!mode.isInstant) host.tools = new StandIns(join(host.scratch, "tools"));
    Object.assign(host.env, { HOME: join(host.scratch, "user"), CHAOS_DIARIES: diaries }, host.tools?.env);
    host.release = release.root;
    await offlineNpm(host.configure({ ...settingsFor(mode), warm })).start();
    this.owner = new LocalHost(this.home);
  }

  /** Starts the supervisor whenever it is down, as launchd or systemd would. */
  async keepSupervised(history, signal) {
    while (!signal.aborted) {
      if (!(await runningProcess(this.home, "supervisor")))
        await history.record({ op: "start", host: this.name }, () => this.host.start().then(() => ({})));
      await pause(200);
    }
  }

  askSupervisor(method, input = {}, options = undefined) {
    const supervisor = connectSupervisor(this.home, 1000);
    return supervisor.call(method, input, options).finally(() => supervisor.close());
  }

  /** Returns what went wrong. */
  async stop() {
    const { warnings } = await this.askSupervisor("stop", { release: false }, { timeoutMs: STOP_MS });
    // The supervisor answers before it exits, and a stand-in simulator takes a moment to notice its shutdown.
    for (let tries = 0; tries < 50 && leakedProcesses(this.host).length > 0; tries++) await pause(200);
    return warnings.map((warning) => `The stop warned: ${warning}`);
  }

  async killWhatIsLeft() {
    for (let left = leakedProcesses(this.host); left.length > 0; left = leakedProcesses(this.host)) {
      for (const { pid } of left) {
        const identity = await identify(pid);
        if (identity) await signalIfAlive(identity, "SIGKILL");
      }
      await pause(100);
    }
  }

  remove({ keepFiles }) {
    for (const link of linksInto(this.host.scratch)) rmSync(link);
    this.disk.remove({ keepFiles });
    if (!keepFiles) rmSync(this.host.scratch, { recursive: true });
  }
}
