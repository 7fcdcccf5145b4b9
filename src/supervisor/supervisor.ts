import { connectAllocator } from "../allocator/client.ts";
import type { AllocatorProtocol } from "../contract/allocator-protocol.ts";
import type { DaemonProtocol } from "../contract/daemon-protocol.ts";
import { messageOf } from "../contract/errors.ts";
import type { Endpoint, FrontendProtocol } from "../contract/frontend-protocol.ts";
import { type StopReport, supervisorProtocol } from "../contract/supervisor-protocol.ts";
import { connectDaemon } from "../daemon/client.ts";
import { connectFrontend } from "../frontend/client.ts";
import { readAllocatorConfig, readHostConfig, setSetting } from "../system/config-files.ts";
import type { Home } from "../system/home.ts";
import type { Log } from "../system/log.ts";
import type { RpcClient } from "../system/rpc-client.ts";
import { serveRpc } from "../system/rpc-server.ts";
import { credentialsOf } from "../system/service.ts";
import { install } from "./install.ts";
import { Supervised } from "./supervised.ts";

const RESTART_WAIT_MS = 5000;
const WIND_DOWN = { timeoutMs: 140_000 };

/** Starts, restarts and stops the other three. Only the holder of the supervisor's lock may make one. */
export class Supervisor {
  /** Resolves once a stop is complete. */
  readonly stopped: Promise<StopReport>;
  readonly #home: Home;
  readonly #log: Log;
  readonly #allocator: RpcClient<AllocatorProtocol>;
  readonly #daemon: RpcClient<DaemonProtocol>;
  readonly #frontend: RpcClient<FrontendProtocol>;
  readonly #services: Record<"allocator" | "daemon" | "frontend", Supervised>;
  readonly #stopRequest = Promise.withResolvers<{ release: boolean }>();

  constructor(home: Home, log: Log) {
    install(home);
    this.#home = home;
    this.#log = log;
    this.#allocator = connectAllocator(home, "admin", RESTART_WAIT_MS);
    this.#daemon = connectDaemon(home, "admin", RESTART_WAIT_MS);
    this.#frontend = connectFrontend(home, RESTART_WAIT_MS);
    this.#services = {
      allocator: new Supervised(home, "allocator", connectAllocator(home, "admin"), log),
      daemon: new Supervised(home, "daemon", connectDaemon(home, "admin"), log),
      frontend: new Supervised(home, "frontend", connectFrontend(home), log),
    };
    this.stopped = this.#stopRequest.promise.then(({ release }) => this.#stopNow(release));
  }

  /** Returns once the host serves. If it cannot, the host and its saved address are left as they were found. */
  async start(listen?: string): Promise<Endpoint> {
    const home = this.#home;
    const { frontend } = this.#services;
    readAllocatorConfig(home);
    const saved = readHostConfig(home).listen;
    const serving = await connectFrontend(home)
      .call("endpoint", {})
      .catch(() => undefined);
    if (listen !== undefined) setSetting(home, "listen", listen);
    if (serving && serving.listen !== (listen ?? saved)) await frontend.terminate();

    const services = Object.values(this.#services);
    const results = await Promise.allSettled(services.map((service) => service.ensureRunning()));
    const outcomes = results.map((result) => (result.status === "fulfilled" ? result.value : undefined));
    const failure = results.find((result) => result.status === "rejected");
    if (failure) {
      await Promise.all(
        services.filter((_, index) => outcomes[index] === "started").map((service) => service.terminate()),
      );
      setSetting(home, "listen", serving?.listen ?? saved);
      if (serving) await frontend.ensureRunning().catch(() => undefined);
      throw failure.reason;
    }
    for (const service of services) void service.keepRunning();

    if (outcomes.includes("adopted"))
      await Promise.all([this.#allocator.call("reopen", {}), this.#daemon.call("reopen", {})]);
    const endpoint = await this.#frontend.call("endpoint", {});
    if (endpoint.listen !== readHostConfig(home).listen) setSetting(home, "listen", endpoint.listen);
    await this.#serve();
    return endpoint;
  }

  /** The first request decides whether leases are released; later ones wait for the same stop. */
  stop(release: boolean): Promise<StopReport> {
    this.#stopRequest.resolve({ release });
    return this.stopped;
  }

  /** Stops a host whose supervisor is gone, first bringing up whatever is needed to release its devices. */
  async stopUnsupervised(release: boolean): Promise<StopReport> {
    await Promise.allSettled([this.#services.allocator.ensureRunning(), this.#services.daemon.ensureRunning()]);
    return this.stop(release);
  }

  async #serve(): Promise<void> {
    await serveRpc(this.#home.runFile("supervisor", "sock"), {
      protocol: supervisorProtocol,
      credentials: credentialsOf(this.#home, "supervisor"),
      log: this.#log,
      handlers: { stop: ({ release }) => this.stop(release) },
    });
  }

  /** A service that cannot wind down is stopped all the same: its journal keeps what is left to do. */
  async #stopNow(release: boolean): Promise<StopReport> {
    const report: StopReport = { keptLeases: 0, warnings: [] };
    const warn = (error: unknown): undefined =>
      void report.warnings.push(`Clean-up waits for the next start. ${messageOf(error)}`);
    report.keptLeases = (await this.#daemon.call("windDown", { release }, WIND_DOWN).catch(warn))?.keptLeases ?? 0;
    for (const { id, state, problem = "" } of (await this.#allocator.call("windDown", {}, WIND_DOWN).catch(warn)) ??
      []) {
      report.warnings.push(`Device ${id} is still ${state}. ${problem}`.trim());
    }
    // The daemon gives up its claims on the devices that have just gone.
    await this.#daemon.call("windDown", { release }, WIND_DOWN).catch(() => undefined);
    await Promise.all(Object.values(this.#services).map((service) => service.stop()));
    this.#log.info(report, "stopped");
    return report;
  }
}

/** Starts the host, and arranges for this process to end with it. A signal stops it as `simhost stop` does. */
export async function supervise(
  home: Home,
  log: Log,
  listen?: string,
  onStopped?: (report: StopReport) => void,
): Promise<Endpoint> {
  const supervisor = new Supervisor(home, log);
  const starting = supervisor.start(listen);
  const stopWhenStarted = (): void =>
    void starting.then(
      () => supervisor.stop(false),
      () => undefined,
    );
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, stopWhenStarted);
  // The turn of the event loop lets the answer to `stop` go out first.
  void supervisor.stopped.then(onStopped).then(() => setImmediate(() => process.exit(0)));
  return starting;
}
