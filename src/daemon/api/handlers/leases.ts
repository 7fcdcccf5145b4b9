import type { Principal } from "../../../contract/api.ts";
import { BOUNDED, type DaemonProtocol } from "../../../contract/daemon-protocol.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { done, type Handlers, type Input } from "../../../contract/protocol.ts";
import type { Clock } from "../../../system/async/clock.ts";
import type { Credentials } from "../../access/credentials.ts";
import type { Claims } from "../../devices/claims.ts";
import type { EvidenceKeeper } from "../../evidence/keeper.ts";
import type { Artifacts } from "../../files/artifacts.ts";
import type { Acquisitions } from "../../leases/admission/acquisitions.ts";
import type { ClosedPlacements } from "../../leases/admission/closed-placements.ts";
import type { Ownership } from "../../leases/admission/ownership.ts";
import type { Journal } from "../../leases/journal.ts";
import type { Leases } from "../../leases/leases.ts";
import type { Streams } from "../../leases/streams.ts";
import type { Attendance } from "../../leases/turns/attendance.ts";
import type { SeatRegistry } from "../../seats/registry.ts";
import type { LeaseRecord } from "../../state/records.ts";

type Uses = {
  credentials: Credentials;
  artifacts: Artifacts;
  claims: Claims;
  journal: Journal;
  ownership: Ownership;
  acquisitions: Acquisitions;
  closedPlacements: ClosedPlacements;
  attendance: Attendance;
  leases: Leases;
  streams: Streams;
  seats: SeatRegistry;
  evidence: EvidenceKeeper;
  clock: Clock;
};

type FromGateway = { answerWithinMs?: number; isStock?: boolean };
type FromApi = Pick<LeaseRecord, "origin" | "inSeat"> & { skipsBoot?: boolean };

type Answers = Pick<
  Handlers<DaemonProtocol>,
  | "leases"
  | "lease"
  | "acquire"
  | "acquireGroup"
  | "vacate"
  | "giveUp"
  | "stepAside"
  | "renew"
  | "release"
  | "cancel"
  | "forceRelease"
  | "checkLiveView"
  | "openStream"
  | "deviceAccess"
  | "artifacts"
  | "keepEvidence"
  | "pinArtifact"
  | "deleteArtifact"
>;

/** Users' leases, and the artifacts that outlive them. */
export function leaseHandlers(uses: Uses): Answers {
  const { credentials, artifacts, claims, journal, ownership, acquisitions } = uses;
  const { closedPlacements, attendance, leases, streams, seats, evidence, clock } = uses;

  /** Finding the caller's seat counts against the time in which the call must answer. */
  function acquiring<Request extends FromGateway & { on?: string }, Outcome>(
    { principal, caller, request }: Omit<Input<DaemonProtocol, "acquire">, "request"> & { request: Request },
    signal: AbortSignal,
    acquire: (
      principal: Principal,
      request: Request & FromApi,
      waitMs: number,
      signal: AbortSignal,
    ) => Promise<Outcome>,
  ): Promise<Outcome> {
    if (request.on !== undefined) {
      const message = `The request asks for the host ${request.on}, but went to a single host, and not to a gateway.`;
      throw new SimhostError("invalid_request", message, "Leave out `--on`, or log in to the fleet's gateway.");
    }
    return credentials.watching(principal, signal, async (watched) => {
      const giveUpAt = clock.monotonic() + Math.min(BOUNDED.timeoutMs, request.answerWithinMs ?? BOUNDED.timeoutMs);
      const inSeat = caller && (await seats.around(caller));
      const from: FromApi = request.isStock ? { origin: "stock", skipsBoot: true } : { origin: "api", inSeat };
      return acquire(principal, { ...request, ...from }, giveUpAt - clock.monotonic(), watched);
    });
  }

  const handlers: Answers = {
    leases: (query) => ({ leases: leases.list(query) }),
    lease: ({ principal, leaseId }) => journal.view(ownership.readable(principal, leaseId)),
    acquire: (input, signal) => acquiring(input, signal, acquisitions.acquire.bind(acquisitions)),
    acquireGroup: (input, signal) => acquiring(input, signal, acquisitions.acquireGroup.bind(acquisitions)),
    vacate: (input) => closedPlacements.vacate(input),
    giveUp: ({ lanes }) => closedPlacements.giveUp(lanes),
    stepAside: ({ principal, ticket }) => {
      credentials.requireUnrevoked(principal);
      return done(attendance.stepAside(principal, ticket));
    },
    renew: ({ principal, leaseId, ttlMs }) => journal.view(leases.renew(principal, leaseId, ttlMs)),
    release: ({ principal, leaseId, exitCode }) => leases.release(principal, leaseId, exitCode),
    cancel: ({ principal, lane }) => leases.cancel(principal, lane),
    forceRelease: ({ principal, leaseId, reason }) =>
      leases.end(principal, ownership.find(leaseId), "force_released", { ownersReason: reason }),
    checkLiveView: ({ principal, leaseId }) =>
      done(streams.checkLiveView(principal, ownership.admitViewer(principal, leaseId))),
    openStream: ({ principal, leaseId, ...request }, signal) => {
      const admit = (): LeaseRecord =>
        request.kind === "live"
          ? ownership.admitViewer(principal, leaseId)
          : ownership.admit(principal, leaseId, "stream");
      return streams.open(principal, request, admit, signal);
    },
    deviceAccess: ({ principal, leaseId }) => claims.require(ownership.requireLive(principal, leaseId)),
    artifacts: ({ principal, ...query }) => {
      ownership.requireLiveToken(principal);
      return artifacts.list(principal, query);
    },
    keepEvidence: ({ principal, leaseId, failure }, signal) => evidence.keepAsked(principal, leaseId, failure, signal),
    pinArtifact: ({ principal, artifactId, pinned }) => artifacts.pin(principal, artifactId, pinned),
    deleteArtifact: ({ principal, artifactId }) => artifacts.delete(principal, artifactId),
  };
  return handlers;
}
