/** Seats: named processes on the host's own machine, which lease the simulators of the default device set. */

import * as z from "zod";
import { shapeRequestSchema } from "./shape.ts";

export const seatNameSchema = z
  .string()
  .regex(/^[\p{L}\p{N}][\p{L}\p{M}\p{N}._@+-]{0,55}$/u, "must be 1 to 56 letters, digits or . _ @ + -");

/** Sub-agents in one seat stay apart by their `holder`. */
export const seatRefSchema = z.object({ seat: seatNameSchema, holder: seatNameSchema.optional() });
export type SeatRef = z.infer<typeof seatRefSchema>;

export function laneOfSeat({ seat, holder }: SeatRef): string {
  return `seat:${seat}${holder ? `:${holder}` : ""}`;
}

/** For a person to paste. What is left out comes from their environment. */
export function releaseCommandOf({ seat, holder }: Partial<SeatRef>): string {
  return `simhost simulator release${seat ? ` --seat ${seat}` : ""}${holder ? ` --holder ${holder}` : ""}`;
}

export const simulatorRequestSchema = z.object({
  shape: shapeRequestSchema.extend({ platform: z.literal("ios") }),
  /** No other model may stand in. */
  exact: z.boolean(),
});
export type SimulatorRequest = z.infer<typeof simulatorRequestSchema>;

/** Enough of a UDID to tell simulators apart. Text in a command line that only looks like a UDID may be a secret. */
export function udidPrefixOf(udid: string): string {
  return udid.slice(0, 8).toUpperCase();
}

/** Which simulator a seat gets, and how. */
export const seatChoiceSchema = z.object({
  origin: z.enum(["existing", "created", "adopted"]),
  simulatorName: z.string(),
  hasBooted: z.boolean().describe("If not, its first boot takes minutes and loads the machine."),
  requestedDeviceType: z.string().optional().describe("Set when another model stands in for this one."),
  passedOver: z.string().optional().describe("Names the simulators that would have been chosen, but do not boot."),
});
export type SeatChoice = z.infer<typeof seatChoiceSchema>;

export const leaseSeatSchema = seatChoiceSchema.partial().extend({
  name: z.string(),
  holder: z.string().optional(),
  isManaged: z.boolean().optional().describe("The device is a managed one, and not a simulator of the default set."),
});

export const seatSchema = z.object({
  name: z.string(),
  pid: z.number(),
  lead: z.string().optional(),
  since: z.string(),
});
export type Seat = z.infer<typeof seatSchema>;

/** A process chooses its own name, and teammates read it. */
export function shownExecutable(name: string): string {
  return name.replace(/\p{Cc}/gu, "").slice(0, 64);
}

/** A process, as far as others may know it. Its arguments may hold secrets. */
export const processHolderSchema = z.object({ pid: z.number(), executable: z.string(), seatId: z.string().optional() });
export type ProcessHolder = z.infer<typeof processHolderSchema>;

export const heavyCommandSchema = processHolderSchema.extend({
  id: z.string().optional(),
  label: z.string().optional(),
  state: z.enum(["waiting", "running"]),
  since: z.string(),
});
export type HeavyCommand = z.infer<typeof heavyCommandSchema>;

function describeProcess({ pid, executable, seatId }: ProcessHolder): string {
  return `${seatId ? `seat ${seatId}'s ` : ""}${executable} (pid ${pid})`;
}

export function describeHeavy(command: HeavyCommand): string {
  return `${describeProcess(command)}${command.label ? ` "${command.label}"` : ""}`;
}

export function describeProcesses(holders: ProcessHolder[]): string {
  return holders.slice(0, 4).map(describeProcess).join(", ");
}

/** A device that was booted by hand, and who is using it. */
export function describeExternal({
  name,
  udid,
  holders,
}: {
  name: string;
  udid: string;
  holders: ProcessHolder[];
}): string {
  const users = holders.length > 0 ? `is used by ${describeProcesses(holders)}` : "no live process names it";
  return `${name} (${udid}) was booted outside simhost, and ${users}`;
}
