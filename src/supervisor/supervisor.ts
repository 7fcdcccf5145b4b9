import type { HostConfig } from "../contract/config.ts";
import { SimhostError } from "../contract/errors.ts";
import type { Endpoint } from "../contract/frontend-protocol.ts";
import type { Handlers } from "../contract/protocol.ts";
import { type StopReport, type SupervisorProtocol, supervisorProtocol } from "../contract/supervisor-protocol.ts";
import { install } from "../home/install.ts";
import type { Home } from "../home/paths.ts";
import { credentialsOf } from "../home/service.ts";
import { runningProcess } from "../home/service-record.ts";
import { readAllocatorConfig, readHostConfig } from "../home/settings.ts";
import type { AlertData } from "../monitoring/webhooks.ts";
import { systemClock } from "../system/async/clock.ts";
import { Loops } from "../system/async/loops.ts";
import { copyDatabase, SqliteDatabase } from "../system/db/database.ts";
import type { Log } from "../system/fs/log.ts";
import { serviceUnreachable } from "../system/rpc/client.ts";
import { type RpcServer, serveRpc } from "../system/rpc/server.ts";
import { passFaultsDown } from "./alerts/faults.ts";
import { Outbox } from "./alerts/outbox.ts";
import { watchForAlerts } from "./alerts/watch.ts";
import { Epochs } from "./maintenance/epochs.ts";
import { Schedule } from "./maintenance/schedule.ts";
import { AuditNotes } from "./processes/audit-notes.ts";
import type { ListeningPort } from "./processes/listening-port.ts";
import { ownRelease } from "./processes/own-release.ts";
import { copyStateOf, Services } from "./processes/services.ts";
import { clearStopMark, leaveStopMark } from "./processes/stop-mark.ts";
import { checkLocalNetwork } from "./service/local-network.ts";
import { SUPERVISOR_MIGRATIONS, SupervisorStore } from "./state/store.ts";
import { continuitySteps } from "./updates/continuity-steps.ts";
import { Deploys } from "./updates/deploys.ts";
import type { CopyState } from "./updates/preflight.ts";
import { releaseSteps } from "./updates/steps.ts";

/** How a supervisor's work ends: with the host stopped, or with another release's supervisor due to take over. */
type Ending = { stopped: StopReport } | { successorRoot: string };
type EndRequest = { release: boolean } | { successorRoot: string };

export type Supervisor = {
  ended: Promise<Ending>;
  /** `successorFailure` is why the supervisor of a new release, which should be running now, is not. */
  start(listen?: string, successorFailure?: unknown): Promise<Endpoint>;
  /** The first request decides whether leases are released. Later ones wait for the same stop. */
  stop(release: boolean): Promise<StopReport>;
  /** Stops a host that this supervisor has not started. */
  stopUnsupervised(release: boolean): Promise<StopReport>;
};

/** Wires process recovery, maintenance, updates and alerts. Call it only after taking the supervisor's lock. */
export function createSupervisor(home: Home, log: Log, port: ListeningPort): Supervisor {
  // The release's files are read now, before anything can change them, and bad settings are refused now.
  ownRelease();
  install(home);
  readAllocatorConfig(home);
  let settings = readHostConfig(home);
  let starting: Promise<Endpoint> | undefined;
  let server: RpcServer | undefined;

  const config = (): HostConfig => settings;
  const lifetime = new AbortController();
  const { signal } = lifetime;
  const endRequest = Promise.withResolvers<EndRequest>();
  const ended = endRequest.promise.then(end);

  const database = new SqliteDatabase(home.database("supervisor"), SUPERVISOR_MIGRATIONS);
  const store = new SupervisorStore(database, log);
  const outbox = new Outbox({ home, store, config, log, signal });
  const onError = (err: unknown, about: string): unknown =>
    signal.aborted || log.warn({ err, about }, "a step failed and will be retried");
  const loops = new Loops({ clock: systemClock, onError });
  const services = new Services({
    home,
    log,
    port,
    hangMs: (): number => settings.supervisor.hangSeconds * 1000,
    onTrouble: (type, service, message): void => outbox.send(type, { service, message }),
  });
  const epochs = new Epochs({ store, services, outbox, config, log, signal });
  const audit = new AuditNotes({ daemon: services.daemon, log });
  const schedule = new Schedule({ epochs, audit, outbox, config, log, signal });

  const copyState: CopyState = async (service, path) =>
    service === "supervisor" ? copyDatabase(database, path) : copyStateOf(services[service], path, signal);
  const handOver = (successorRoot: string): void => endRequest.resolve({ successorRoot });
  const steps = {
    ...releaseSteps({ home, services, config, copyState, handOver, signal }),
    ...continuitySteps({ home, services, signal }),
  };
  const deploys = new Deploys({ home, store, services, outbox, steps, config, log, signal });

  const alert = (type: string, data: AlertData): Record<string, never> => {
    outbox.send(type, data);
    return {};
  };
  const handlers: Handlers<SupervisorProtocol> = {
    stop: ({ release }) => stop(release),
    checkRights: () => checkLocalNetwork(),
    status: () => ({
      release: ownRelease(),
      warnings: [services, epochs, deploys, outbox, store.setAside].flatMap((part) => part.warnings()),
    }),
    checkHistory: () => store.checkHistory(),
    reloadConfig: () => {
      settings = readHostConfig(home);
      schedule.start();
      return {};
    },
    maintenance: () => ({ latest: epochs.latest(), nextRunAt: schedule.nextRunAt }),
    runMaintenance: () => audit.epoch("maintenance run", epochs.run("manual")),
    pause: ({ reason }) => audit.epoch("maintenance pause", epochs.pause(reason)),
    resume: () => audit.epoch("maintenance resume", epochs.resume()),
    followEpoch: ({ epoch, seen }, caller) => epochs.follow(String(epoch), seen, caller),
    update: ({ source }) => audit.deploy("update", deploys.update(source)),
    rollback: () => audit.deploy("rollback", deploys.rollBack()),
    replace: ({ device }) => audit.deploy("replace device", deploys.replace(device)),
    followDeploy: ({ id, seen }, caller) => deploys.follow(id, seen, caller),
    deploys: () => deploys.recent(),
    deliveries: () => outbox.recent(),
    reportTrouble: ({ type, message }) => alert(type, { service: "supervisor", message }),
    testWebhooks: () => alert("test", { message: "This is a test of the host's webhooks." }),
  };

  async function start(listen: string | undefined, successorFailure: unknown): Promise<Endpoint> {
    clearStopMark(home);
    const wasStopped = !(await runningProcess(home, "daemon"));
    await deploys.decideInterrupted(successorFailure);
    const endpoint = await services.start(listen).catch(async (error: unknown) => {
      await outbox.reportFailedStart(error);
      throw error;
    });
    const service = { protocol: supervisorProtocol, credentials: credentialsOf(home, "supervisor"), log, handlers };
    server = await serveRpc(home.runFile("supervisor", "sock"), service);
    await deploys.finishTakingOver();
    // A supervisor also starts in an update, and after a crash of its own, while the host goes on.
    if (wasStopped) await audit.note("start", `release ${ownRelease().version}`);
    for (const part of [outbox, deploys, epochs, schedule]) part.start();
    void watchForAlerts({ services, store, outbox, loops, signal }, () => deploys.replaceWhatIsDue());
    void passFaultsDown({ services, loops, signal });
    return endpoint;
  }

  async function stop(release: boolean): Promise<StopReport> {
    await starting;
    endRequest.resolve({ release });
    const ending = await ended;
    if ("stopped" in ending) return ending.stopped;
    throw new SimhostError("service_restarting", "The host is changing to another release.", "Try again shortly.");
  }

  async function end(request: EndRequest): Promise<Ending> {
    lifetime.abort(serviceUnreachable("supervisor"));
    await Promise.all([epochs.stopped, deploys.stopped]);
    if ("successorRoot" in request) {
      await services.letGo();
      server?.close();
      database.close();
      return request;
    }
    leaveStopMark(home);
    await audit.note(request.release ? "stop --release" : "stop", `release ${ownRelease().version}`);
    const stopped = await services.windDown(request.release);
    log.info(stopped, "stopped");
    return { stopped };
  }

  return {
    ended,
    start: (listen, successorFailure): Promise<Endpoint> => {
      starting = start(listen, successorFailure);
      return starting;
    },
    stop,
    stopUnsupervised: (release): Promise<StopReport> => services.startBackEnd().then(() => stop(release)),
  };
}
