import type { DaemonProtocol } from "../../../contract/daemon-protocol.ts";
import { done, type Handlers } from "../../../contract/protocol.ts";
import type { Credentials } from "../../access/credentials.ts";
import type { HeavyQueue } from "../../seats/heavy.ts";
import type { SeatRegistry } from "../../seats/registry.ts";
import type { RunCommands } from "../../seats/run-commands.ts";
import type { SeatSimulators } from "../../seats/simulators.ts";
import { seatView } from "../../seats/views.ts";

type Uses = {
  credentials: Credentials;
  seats: SeatRegistry;
  simulators: SeatSimulators;
  runCommands: RunCommands;
  heavy: HeavyQueue;
};

type Answers = Pick<
  Handlers<DaemonProtocol>,
  | "addSeat"
  | "planSimulator"
  | "acquireSimulator"
  | "startedWithSimulator"
  | "touchSimulator"
  | "releaseSimulator"
  | "tidySimulator"
  | "joinHeavy"
  | "awaitHeavyTurn"
  | "startedHeavy"
  | "leaveHeavy"
  | "endHeavy"
>;

/** Processes on the host's own machine. */
export function seatHandlers(uses: Uses): Answers {
  const { credentials, seats, simulators, runCommands, heavy } = uses;

  const handlers: Answers = {
    addSeat: async (input) => seatView(await seats.add(input)),
    planSimulator: (input) => simulators.plan(input),
    acquireSimulator: (input, signal) =>
      credentials.watching(input.principal, signal, (watched) => simulators.acquire(input, watched)),
    startedWithSimulator: (input) => done(runCommands.note(input)),
    touchSimulator: ({ principal, who }) => simulators.touch(principal, who),
    releaseSimulator: ({ principal, who }) => simulators.release(principal, who),
    tidySimulator: ({ principal, udid }) => simulators.tidy(principal, udid),
    joinHeavy: async (input) => ({ ticket: await heavy.join(input) }),
    awaitHeavyTurn: async (input, signal) => ({ ahead: await heavy.awaitTurn(input, signal) }),
    startedHeavy: ({ ticket, pid }) => done(heavy.noteStarted(ticket, pid)),
    leaveHeavy: ({ ticket }) => ({ ended: heavy.leave(ticket) }),
    endHeavy: ({ ticket, reason }) => heavy.end(ticket, reason),
  };
  return handlers;
}
