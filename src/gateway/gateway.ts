/** Wires one replica over a database and a clock. It opens no port and no file: `serve.ts` does. */

import type { Backend } from "../api/http/backend.ts";
import type { GatewayConfig } from "../contract/config.ts";
import { SimhostError } from "../contract/errors.ts";
import type { Clock } from "../system/async/clock.ts";
import { Loops } from "../system/async/loops.ts";
import type { Log } from "../system/fs/log.ts";
import type { NewId } from "../system/ids.ts";
import { type Access, startAccess } from "./access/access.ts";
import { withTokenWarnings } from "./api/token-warnings.ts";
import { Fleet } from "./hosts/fleet.ts";
import type { GatewayDatabase } from "./store/database.ts";

type Uses = {
  database: GatewayDatabase;
  clock: Clock;
  newId: NewId;
  log: Log;
  fleetId: string;
  config: () => GatewayConfig;
};

export type Gateway = Access & { loops: Loops; fleet: Fleet; backend: Backend };

export async function createGateway({ database, clock, newId, log, fleetId, config }: Uses): Promise<Gateway> {
  const onError = (err: unknown, about: string): void => log.warn({ err, about }, "a step failed and will be retried");
  const loops = new Loops({ clock, onError });
  const fleet = new Fleet({ clock, onError });

  const own = { id: newId("replica"), advertise: config().advertise?.replace(/\/+$/, "") };
  const announce = async (): Promise<void> => undefined;
  const access = await startAccess({ database, clock, loops, fleet, fleetId, own, config, announce });

  const refuse = (): Promise<never> => Promise.reject(new SimhostError("unsupported", "No host has joined."));
  const backend: Backend = { call: refuse, acquire: refuse, relay: refuse, openStream: refuse };

  return { ...access, loops, fleet, backend: withTokenWarnings(backend, access.expiries) };
}
