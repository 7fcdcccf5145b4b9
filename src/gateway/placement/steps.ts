/** What passes between `Decisions`, which works inside a transaction, and `Acquisitions`, which talks to the hosts. */

import type { RefusedOutcome } from "../../contract/api.ts";
import type { Problem } from "../../contract/errors.ts";
import type { ShapeRequest } from "../../contract/shape.ts";
import type { HostView } from "../hosts/fleet.ts";
import type { PlacementRow, UntoldEndRow } from "../store/tables.ts";
import type { Asked } from "./asked.ts";
import type { PlacedLane, Spot } from "./tables/placements.ts";
import type { WaitRecord } from "./turns/line.ts";
import type { Vacancy } from "./vacancies.ts";

/** What one request has learned so far. Each decision starts afresh from the database, and from this. */
export class Learned {
  readonly vacancies: Vacancy[] = [];
  /** Placements that this request made, and never sent. */
  readonly unsent: Spot[] = [];
  readonly refusals = new Map<HostView, RefusedOutcome>();
  /** Hosts that have turned out to take no new work. */
  readonly closed = new Set<HostView>();
  hasRefreshed = false;
  hasTidied = false;
  /** The wait that an earlier decision found. */
  ticket: string | undefined;
  /** Why the lane's last lease ended, which is then the answer. */
  untold: Problem | undefined;
  readonly eventsAfter: number;

  constructor(eventsAfter: number) {
    this.eventsAfter = eventsAfter;
  }
}

/** A placement that is committed, and to whose host the request now goes. */
export type Route = {
  kind: "ask";
  /** With the lane that the request has turned out to be on. */
  asked: Asked;
  placed: PlacedLane;
  /** Whether the request may make a lease, and if so whether it is the first to be given the number. */
  claim: "finds" | "shares" | "makes";
  /** Resolved, if the request may make a lease. */
  shapes: ShapeRequest[];
  wait: WaitRecord | undefined;
  /** An earlier request has had this key. */
  isReplay: boolean;
  untold: UntoldEndRow[];
};

export type Step =
  | Route
  | { kind: "answer"; outcome: RefusedOutcome }
  /** The picture of these hosts may be behind. */
  | { kind: "refresh"; hosts: HostView[] }
  /** These count against the user's limit, and their leases may have ended. */
  | { kind: "tidy"; placements: PlacementRow[] }
  | { kind: "tell"; untold: UntoldEndRow[] };
