import { hasReason } from "../contract/errors.ts";
import { backoffMs, poll, sleep, systemClock, withDeadline } from "../system/clock.ts";
import type { Home, Service } from "../system/home.ts";
import type { Log } from "../system/log.ts";
import { terminate } from "../system/processes.ts";
import { programPath } from "../system/release.ts";
import { spawnService } from "../system/service.ts";
import { runningProcess } from "../system/service-record.ts";

const START_MS = 60_000;
const STOP_GRACE_MS = 5000;
/** A process that lived this long was not crash-looping, so its restart is immediate. */
const STABLE_AFTER_MS = 30_000;

type Connectable = { connect(): Promise<{ closed: Promise<void> }> };

/** Keeps one service running. It watches the service's socket, so an adopted process is no different from a child. */
export class Supervised {
  readonly #home: Home;
  readonly #service: Service;
  readonly #client: Connectable;
  readonly #log: Log;
  readonly #stopping = new AbortController();
  #starting: Promise<unknown> = Promise.resolve();

  constructor(home: Home, service: Service, client: Connectable, log: Log) {
    this.#home = home;
    this.#service = service;
    this.#client = client;
    this.#log = log;
  }

  /** Returns once the service answers. A live process from an earlier supervisor is adopted. */
  ensureRunning(): Promise<"adopted" | "started"> {
    const deadline = { ms: START_MS, what: `Starting the ${this.#service}` };
    const starting = withDeadline(systemClock, deadline, (signal) =>
      poll(signal, 25, () => this.#adoptOrSpawn(signal)),
    );
    this.#starting = starting.catch(() => undefined);
    return starting;
  }

  async keepRunning(): Promise<void> {
    const { signal } = this.#stopping;
    let failures = 0;
    while (!signal.aborted) {
      const since = performance.now();
      await this.#client.connect().then(
        ({ closed }) => closed,
        () => undefined,
      );
      if (performance.now() - since > STABLE_AFTER_MS) failures = 0;
      const pauseMs = failures === 0 ? 0 : backoffMs(failures, 100, 10_000);
      failures++;
      await sleep(systemClock, pauseMs, signal);
      if (signal.aborted) return;
      this.#log.warn({ service: this.#service, pauseMs }, "restarting");
      await this.ensureRunning().catch((err: unknown) =>
        this.#log.error({ err, service: this.#service }, "restart failed"),
      );
    }
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await this.#starting;
    await this.terminate();
  }

  async terminate(): Promise<void> {
    const running = await runningProcess(this.#home, this.#service);
    if (running) await terminate(running, STOP_GRACE_MS);
  }

  async #adoptOrSpawn(signal: AbortSignal): Promise<"adopted" | "started" | undefined> {
    if (await runningProcess(this.#home, this.#service)) {
      // It may still be starting, or dying.
      return this.#client.connect().then(() => "adopted" as const, ignoreUnreachable);
    }

    const { child, started } = spawnService(this.#home, this.#service, programPath(this.#service));
    signal.addEventListener("abort", () => child.kill("SIGKILL"));
    return started.then(() => "started" as const, ignoreUnreachable);
  }
}

/** `already_running` means that an earlier supervisor's child won the race, and is adopted on the next look. */
function ignoreUnreachable(error: unknown): undefined {
  if (hasReason(error, "service_restarting", "already_running")) return undefined;
  throw error;
}
