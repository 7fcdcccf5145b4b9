/** How an agent asks for a device. */

import * as z from "zod";
import type { SimulatorWanted } from "../client/simhost.ts";
import { askedShapeSchema } from "../contract/api.ts";
import { SimhostError } from "../contract/errors.ts";
import { parseInput } from "../contract/parse.ts";
import { platformSchema, type ShapeRequest } from "../contract/shape.ts";

export const wantedSchema = z.object({
  platform: platformSchema.describe("web is a Chromium browser with the chosen model's screen size and user agent."),
  device: z
    .string()
    .optional()
    .describe('A model from the catalog tool, such as "iPhone 16" or "Pixel 8". Required unless seat is true.'),
  os: z.string().optional().describe("The OS version, such as 26, 26.4 or >=26. Default: the newest installed."),
  seat: z
    .boolean()
    .optional()
    .describe(
      "True for an iOS simulator that Xcode and Maestro can see. Works only on the host's own machine. The simulator keeps earlier users' data.",
    ),
  exact: z.boolean().optional().describe("With seat: accept only this model, and no similar one."),
  udid: z.string().optional().describe("With seat: the UDID of one specific simulator."),
});
export type Wanted = z.infer<typeof wantedSchema>;

export const acquireSchema = wantedSchema.extend({
  reverse: z
    .array(z.union([z.number(), z.string()]))
    .optional()
    .describe(
      'Ports of your machine that the device may reach. With [3000], its localhost:3000 is your dev server. "3000:5173" sends its 3000 to your 5173.',
    ),
  on: z.string().optional().describe("Through a gateway: the name of the one host to use. Default: any host."),
  label: z.string().optional().describe("What the device is for, shown to anyone who is waiting for one."),
  waitSeconds: z
    .number()
    .min(0)
    .max(3600)
    .default(0)
    .describe(
      "How long to wait if the host is full. One call waits 40 seconds at most: call again for longer, which keeps your place in the line.",
    ),
});

export type Asked = z.infer<typeof acquireSchema>;

export function shapeOf({ platform, device: deviceType, os: osVersion, udid }: Wanted): ShapeRequest {
  if ((deviceType ?? udid) === undefined)
    throw new SimhostError("invalid_request", "The argument device is missing.", "Name a model from the catalog tool.");
  return parseInput(askedShapeSchema, { platform, deviceType, osVersion, udid }, "request");
}

export function simulatorOf({
  platform,
  device: deviceType,
  os: osVersion,
  udid,
  exact,
  reverse,
  on,
}: Wanted & Pick<Asked, "reverse" | "on">): SimulatorWanted {
  if (on !== undefined)
    throw new SimhostError("invalid_request", "With seat, the simulator is always on this machine.", "Leave out on.");
  if (reverse?.length)
    throw new SimhostError(
      "invalid_request",
      "With seat, the simulator already reaches this machine's ports.",
      "Leave out reverse.",
    );
  if (platform === "ios") return { deviceType, osVersion, udid, exact };
  throw new SimhostError("invalid_request", "The argument seat works only with ios.", "Leave out seat.");
}
