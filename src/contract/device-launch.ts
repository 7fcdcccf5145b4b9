/** What a device's process is told to be, and what it says of itself. Both sides are always of one release. */

import * as z from "zod";
import { deviceProcessRecordSchema } from "./streams.ts";

/** What a page can learn of its device. The screen is in CSS pixels. Safari sends no client hints. */
export type Persona = {
  width: number;
  height: number;
  pixelRatio: number;
  touch: boolean;
  userAgent: string;
  navigatorPlatform: string;
  hints?: { platform: string; platformVersion: string; model: string; mobile: boolean; fullVersion: string };
};

export type WebLaunch = {
  platform: "web";
  executable: string;
  args: string[];
  allowLoopback: boolean;
  persona: Persona;
};

/** `id` is the serial or the UDID. `holder` names the lease and its user, for whoever wants a port that it has. */
export type PhoneLaunch = { id: string; holder: string } & (
  | { platform: "android"; adbServerPort: number }
  | { platform: "ios"; deviceSet: string }
);

export type Launch = WebLaunch | PhoneLaunch;

/** `path` is the secret of the debugging port. */
export const webProcessRecordSchema = deviceProcessRecordSchema.extend({
  browserPid: z.number(),
  port: z.number(),
  path: z.string(),
});
