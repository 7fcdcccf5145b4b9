import { connectAllocator } from "../../allocator/client.ts";
import type { AllocatorProtocol } from "../../contract/allocator-protocol.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { messageOf } from "../../contract/errors.ts";
import type { Endpoint, FrontendProtocol } from "../../contract/frontend-protocol.ts";
import type { CallOptions } from "../../contract/protocol.ts";
import type { StopReport } from "../../contract/supervisor-protocol.ts";
import { connectDaemon } from "../../daemon/client.ts";
import { connectFrontend } from "../../frontend/client.ts";
import { readConfigFile } from "../../home/config-file.ts";
import type { Port } from "../../home/handed-port.ts";
import type { Home } from "../../home/paths.ts";
import { readManifest } from "../../home/release.ts";
import { runningProcess } from "../../home/service-record.ts";
import { readHostConfig, setSetting } from "../../home/settings.ts";
import type { RpcClient } from "../../system/rpc/client.ts";
import type { ListeningPort } from "./listening-port.ts";
import { ownRoot } from "./own-release.ts";
import { Supervised, type Supervision } from "./supervised.ts";

const RESTART_WAIT_MS = 5000;
const START_MS = 60_000;
const WIND_DOWN_CALL_MS = 140_000;
/** The limit for a whole stop. It is shorter than the time that the keeper, the CLI and the service manager wait. */
const WIND_DOWN_MS = 250_000;

export const CHILDREN = ["allocator", "daemon", "frontend"] as const;
type Child = (typeof CHILDREN)[number];

type Clients = {
  allocator: RpcClient<AllocatorProtocol>;
  daemon: RpcClient<DaemonProtocol>;
  frontend: RpcClient<FrontendProtocol>;
};

export function connectChildren(home: Home, connectWaitMs = 0): Clients {
  return {
    allocator: connectAllocator(home, "admin", connectWaitMs),
    daemon: connectDaemon(home, "admin", connectWaitMs),
    frontend: connectFrontend(home, connectWaitMs),
  };
}

type Copyable = { call(method: "copyState", input: { path: string }, options: CallOptions): Promise<unknown> };

export function copyStateOf(child: Copyable, path: string, signal?: AbortSignal): Promise<unknown> {
  return child.call("copyState", { path }, { timeoutMs: 120_000, signal });
}

/** Saves `listen`, if it is given. The function that it returns restores the file, where the setting may be unset. */
export function saveListenAddress(home: Home, listen: string | undefined): () => void {
  if (listen === undefined) return () => undefined;
  const before = readConfigFile(home.hostConfig).listen;
  setSetting(home, "listen", listen);
  return () => setSetting(home, "listen", before);
}

/** The three processes under the supervisor, and its connections to them. */
export class Services {
  readonly allocator: Clients["allocator"];
  readonly daemon: Clients["daemon"];
  readonly frontend: Clients["frontend"];
  readonly #home: Home;
  readonly #port: ListeningPort;
  readonly #each: Record<Child, Supervised>;
  /** Set while the three run another release than the supervisor does. */
  #root: string | undefined;

  constructor({ port, ...uses }: Omit<Supervision, "root" | "startMs"> & { port: ListeningPort }) {
    const { home } = uses;
    const supervision = { ...uses, startMs: START_MS, root: (): string => this.#root ?? ownRoot(home) };
    this.#home = home;
    this.#port = port;
    // Calls wait for a process that is restarting. Pings have their own connections, which do not wait.
    const [calls, pings] = [connectChildren(home, RESTART_WAIT_MS), connectChildren(home)];
    this.allocator = calls.allocator;
    this.daemon = calls.daemon;
    this.frontend = calls.frontend;
    const forFrontend = {
      prepare: (): Promise<Port | undefined> => this.#preparePort(),
      letGo: (): void => port.letGo(),
    };
    this.#each = {
      allocator: new Supervised({ ...supervision, service: "allocator", client: pings.allocator }),
      daemon: new Supervised({ ...supervision, service: "daemon", client: pings.daemon }),
      frontend: new Supervised({ ...supervision, service: "frontend", client: pings.frontend, port: forFrontend }),
    };
  }

  /** The front end of 0.4.0 binds the port for itself, which it cannot while we hold it. */
  #takesOurPort(): boolean {
    return this.#root === undefined || readManifest(this.#root).version !== "0.4.0";
  }

  async #preparePort(): Promise<Port | undefined> {
    return this.#takesOurPort() ? this.#port.hold(readHostConfig(this.#home).listen) : void this.#port.letGo();
  }

  warnings(): string[] {
    return Object.values(this.#each).flatMap((service) => service.warning() ?? []);
  }

  /** Returns once the host serves. If it cannot, the host and its saved address are left as they were found. */
  async start(listen?: string): Promise<Endpoint> {
    const home = this.#home;
    const { frontend } = this.#each;
    const serving = await connectFrontend(home)
      .call("endpoint", {}, { timeoutMs: RESTART_WAIT_MS })
      .catch(() => undefined);
    const restoreAddress = saveListenAddress(home, listen);
    const isMoving = serving !== undefined && serving.listen !== readHostConfig(home).listen;
    if (isMoving) await frontend.stop();

    const services = Object.values(this.#each);
    const results = await Promise.allSettled(services.map((service) => service.ensureRunning()));
    const outcomes = results.map((result) => (result.status === "fulfilled" ? result.value : undefined));
    const failure = results.find((result) => result.status === "rejected");
    if (failure) {
      await Promise.all(services.filter((_, index) => outcomes[index] === "started").map((service) => service.stop()));
      restoreAddress();
      if (isMoving) await this.#serveAgainAt(serving.listen);
      throw failure.reason;
    }

    for (const service of services) void service.watch();
    if (outcomes.includes("adopted"))
      await Promise.all([this.allocator.call("reopen", {}), this.daemon.call("reopen", {})]);
    const endpoint = await this.frontend.call("endpoint", {});
    // The two differ only if port 0 was asked for.
    if (endpoint.listen !== readHostConfig(home).listen) setSetting(home, "listen", endpoint.listen);
    return endpoint;
  }

  /** The front end takes its address from the file, where the owner may have set the one that has just failed. */
  async #serveAgainAt(listen: string): Promise<void> {
    const restoreAddress = saveListenAddress(this.#home, listen);
    await this.#each.frontend.ensureRunning().catch(() => undefined);
    restoreAddress();
  }

  async restart(name: Child): Promise<void> {
    const service = this.#each[name];
    await service.stop();
    await service.ensureRunning().finally(() => void service.watch());
  }

  /** Replaces all three with those of the release at `root`, or of our own release. Their devices and engines stay. */
  async switchTo(root: string | undefined): Promise<void> {
    const { allocator, daemon, frontend } = this.#each;
    // The daemon goes first, so that none of its calls loses the allocator halfway.
    await Promise.all([daemon.stop(), frontend.unwatch()]);
    await allocator.stop();
    this.#root = root;
    // Meanwhile the old front end accepts requests and makes them wait.
    const starts = [allocator, daemon].map((service) => service.startAfresh());
    await Promise.allSettled(starts);
    await Promise.all(starts);
    await this.#replaceFrontend();
    await this.start();
  }

  /** The old one answers the requests that it has, and then exits. If both can have the port, one always accepts. */
  async #replaceFrontend(): Promise<void> {
    const canShare = this.#takesOurPort() && this.#port.current?.listen === readHostConfig(this.#home).listen;
    const old = connectFrontend(this.#home);
    try {
      old.call(canShare ? "makeWay" : "retire", {}, { timeoutMs: START_MS }).catch(() => undefined);
      // Calls begin in order, so at this answer the old one has given up its lock.
      await old.ping(RESTART_WAIT_MS).catch(() => undefined);
      this.frontend.close();
      await this.#each.frontend.stop();
      await this.#each.frontend.startAfresh();
    } finally {
      old.close();
    }
  }

  async pids(): Promise<(number | undefined)[]> {
    return Promise.all(CHILDREN.map(async (name) => (await runningProcess(this.#home, name))?.pid));
  }

  /** Leaves the three running, for another supervisor to adopt. */
  async letGo(): Promise<void> {
    await Promise.all(Object.values(this.#each).map((service) => service.unwatch()));
  }

  /** Starts the two that release devices, so that a host whose supervisor is gone can be stopped cleanly. */
  async startBackEnd(): Promise<void> {
    await Promise.allSettled([this.#each.allocator.ensureRunning(), this.#each.daemon.ensureRunning()]);
  }

  /** A service that cannot wind down is stopped all the same: its journal keeps what is left to do. */
  async windDown(release: boolean): Promise<StopReport> {
    const endsAt = performance.now() + WIND_DOWN_MS;
    const bounded = (): CallOptions => ({
      timeoutMs: Math.max(1000, Math.min(WIND_DOWN_CALL_MS, endsAt - performance.now())),
    });
    const warnings: string[] = [];
    const warn = (error: unknown): undefined =>
      void warnings.push(`The clean-up did not finish, and continues at the next start. ${messageOf(error)}`);
    const kept = await this.daemon.call("windDown", { release }, bounded()).catch(warn);
    const unfinished = (await this.allocator.call("windDown", {}, bounded()).catch(warn)) ?? [];
    for (const { id, state, problem = "" } of unfinished)
      warnings.push(`Device ${id} is still ${state}. ${problem}`.trim());
    // The daemon gives up its claims on the devices that have just gone.
    await this.daemon.call("windDown", { release }, bounded()).catch(() => undefined);
    await Promise.all(Object.values(this.#each).map((service) => service.stop()));
    this.#port.letGo();
    return { keptLeases: 0, ...kept, warnings };
  }
}
