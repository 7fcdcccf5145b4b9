/** Wires one replica over a database and a clock. It opens no port and no file: `serve.ts` does. */

import type { Backend } from "../api/http/backend.ts";
import type { Wait } from "../contract/api.ts";
import { OWNER } from "../contract/audit.ts";
import type { GatewayConfig } from "../contract/config.ts";
import { SIGN_IN_ACTION } from "../contract/console.ts";
import type { DaemonProtocol } from "../contract/daemon-protocol.ts";
import { done, type Handlers } from "../contract/protocol.ts";
import { tokenAlert } from "../monitoring/webhooks.ts";
import type { Clock } from "../system/async/clock.ts";
import { Loops } from "../system/async/loops.ts";
import type { Log } from "../system/fs/log.ts";
import type { NewId } from "../system/ids.ts";
import { type Access, startAccess } from "./access/access.ts";
import type { Announce } from "./access/expiries.ts";
import { FleetBackend } from "./api/backend.ts";
import { leaseHandlers } from "./api/leases.ts";
import { readHandlers } from "./api/reads.ts";
import { StockCalls } from "./api/stock-calls.ts";
import { withTokenWarnings } from "./api/token-warnings.ts";
import { Files } from "./files/files.ts";
import { createHistory } from "./history/history.ts";
import { Fleet } from "./hosts/fleet.ts";
import { type Hosts, startHosts } from "./hosts/hosts.ts";
import { Silences } from "./hosts/silences.ts";
import { createPlacement } from "./placement/placement.ts";
import type { GatewayDatabase } from "./store/database.ts";
import { Outages } from "./watch/outages.ts";
import { Outbox } from "./watch/outbox.ts";

type Uses = {
  database: GatewayDatabase;
  clock: Clock;
  newId: NewId;
  log: Log;
  fleetId: string;
  /** The CA of this replica's certificate, as PEM. */
  ca?: string;
  config: () => GatewayConfig;
};

export type Gateway = Access & Hosts & { loops: Loops; fleet: Fleet; outbox: Outbox; backend: Backend };

export async function createGateway({ database, clock, newId, log, fleetId, ca, config }: Uses): Promise<Gateway> {
  const onError = (err: unknown, about: string): void => log.warn({ err, about }, "a step failed and will be retried");
  const loops = new Loops({ clock, onError });
  const fleet = new Fleet({ clock, onError });
  const silences = new Silences({ clock });

  const own = { id: newId("replica"), advertise: config().advertise?.replace(/\/+$/, "") };
  const line = (): Promise<Wait[]> => placement.line();
  const history = createHistory({ database, fleet, loops, clock, line });
  const files = new Files({ database, fleet, loops, clock, leases: history.leases });
  const { events, leases, usage } = history;
  const placement = createPlacement({
    database,
    fleet,
    events,
    leases,
    usage,
    loops,
    clock,
    newId,
    silenceOf: (hostId) => silences.of(hostId),
    audit: { record: (...entry) => access.audit.record(...entry) },
    settings: config,
    random: Math.random,
  });
  const outbox = new Outbox({ database, loops, clock, newId, urls: (): string[] => config().webhooks.urls });
  const announce: Announce = async (transaction, { type, token, reason }) => {
    await history.events.announce(transaction, { type, token, reason });
    await outbox.add(transaction, ...tokenAlert({ type, token, reason }));
  };
  const access = await startAccess({ database, clock, loops, fleet, fleetId, own, config, announce });

  const outages = new Outages({ database, fleet, silences, events, outbox, loops });
  const reads = readHandlers({ fleet, history, files, loops, credentials: access.credentials, line });
  for (const part of [history, placement, files, outbox, outages]) part.start();

  const hosts = await startHosts({
    database,
    fleet,
    silences,
    replicaId: own.id,
    replicas: access.replicas,
    ca,
    tokenNews: access.tokenNews,
    lanes: placement.sweeper,
    onRemoved: (transaction, hostId, why) => placement.sweeper.dropHost(transaction, hostId, why),
    record: (by, action, name, inside) =>
      access.audit.record(by === "owner" ? OWNER : { userId: `(host ${name})` }, action, name, inside),
    loops,
    clock,
    newId,
    onError,
  });

  const { survey, acquisitions, holdings, attendance } = placement;
  const handlers: Partial<Handlers<DaemonProtocol>> = {
    ...reads,
    ...leaseHandlers({ survey, acquisitions, holdings, attendance }),
    noteSignIn: ({ principal }) => done(access.audit.record(principal, SIGN_IN_ACTION, principal.credentialId)),
  };
  const stockCalls = new StockCalls({ fleet, files, survey, acquisitions, holdings });
  const backend = new FleetBackend({ handlers, stockCalls, files, holdings, clock });

  return { ...access, ...hosts, loops, fleet, outbox, backend: withTokenWarnings(backend, access.expiries) };
}
