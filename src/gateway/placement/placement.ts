/** Wires placement's parts together. Everything outside is passed in, so a simulation can supply all of it. */

import type { Wait } from "../../contract/api.ts";
import type { LimitSettings } from "../../contract/limits.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { NewId } from "../../system/ids.ts";
import type { Audit } from "../access/audit.ts";
import type { Events } from "../history/events.ts";
import type { Leases } from "../history/leases.ts";
import type { Usage } from "../history/usage.ts";
import type { Fleet } from "../hosts/fleet.ts";
import type { Silence } from "../hosts/silences.ts";
import type { GatewayDatabase } from "../store/database.ts";
import { Acquisitions } from "./acquisitions.ts";
import { Survey } from "./choice/survey.ts";
import { Decisions } from "./decisions.ts";
import { Holdings } from "./holdings.ts";
import { Refusals } from "./refusals.ts";
import { Sweeper } from "./sweeper.ts";
import { Attendance } from "./turns/attendance.ts";
import { Line } from "./turns/line.ts";
import { Waits } from "./turns/waits.ts";
import { UntoldEnds } from "./untold-ends.ts";
import { Vacancies } from "./vacancies.ts";

type Outside = {
  database: GatewayDatabase;
  fleet: Fleet;
  silenceOf: (hostId: string) => Silence | undefined;
  events: Events;
  leases: Leases;
  usage: Pick<Usage, "noteRefusal" | "noteWait">;
  audit: Pick<Audit, "record">;
  settings: () => LimitSettings;
  loops: Loops;
  clock: Clock;
  newId: NewId;
  random: () => number;
};

export type Placement = {
  start: () => void;
  survey: Survey;
  acquisitions: Acquisitions;
  holdings: Holdings;
  attendance: Attendance;
  untoldEnds: UntoldEnds;
  sweeper: Sweeper;
  /** Those who wait their turn, the next to be served first. */
  line: () => Promise<Wait[]>;
};

export function createPlacement(outside: Outside): Placement {
  const { database, fleet, silenceOf, events, leases, usage, audit, settings, loops, clock, newId, random } = outside;
  const survey = new Survey({ fleet, clock, random });
  const untoldEnds = new UntoldEnds({ database, fleet, clock });
  const vacancies = new Vacancies({ database, fleet, untoldEnds });
  const line = new Line({ survey, settings });
  const waits = new Waits({ line, events, usage, clock, newId });
  const attendance = new Attendance({ database, fleet, events, survey, line, waits, loops, clock });
  const sweeper = new Sweeper({ database, fleet, silenceOf, leases, survey, vacancies, untoldEnds, loops, clock });
  const holdings = new Holdings({ database, fleet, leases, vacancies, untoldEnds, waits, newId });
  const refusals = new Refusals({ survey, waits, events, usage, audit, clock, newId });
  const decisions = new Decisions({ fleet, survey, line, waits, vacancies, untoldEnds, refusals, settings, clock });
  const acquisitions = new Acquisitions({
    database,
    fleet,
    events,
    leases,
    survey,
    decisions,
    vacancies,
    untoldEnds,
    refusals,
    waits,
    holdings,
    settings,
    clock,
    newId,
    random,
  });

  function start(): void {
    survey.start();
    attendance.start();
    sweeper.start();
  }

  const readLine = async (): Promise<Wait[]> => (await database.query((db) => line.read(db))).view();
  return { start, survey, acquisitions, holdings, attendance, untoldEnds, sweeper, line: readLine };
}
