/** Who held the host's devices, how long others waited, and when the host was full. */
import * as z from "zod";
import { isTimeZone } from "./web-preferences.ts";

export const USAGE_GROUPINGS = ["user", "shape", "day"] as const;

export const usageQuerySchema = z.object({
  since: z.iso.datetime({ offset: true }).optional().describe("By default, 7 days ago."),
  by: z.enum(USAGE_GROUPINGS).optional().describe("What each row is for. By default, a user."),
  timeZone: z
    .string()
    .max(60)
    .refine(isTimeZone, "must be a time zone, such as Europe/Warsaw")
    .optional()
    .describe("That of the days and hours. By default, the host's."),
});
export type UsageQuery = z.infer<typeof usageQuerySchema>;

const amountsSchema = z.object({
  leases: z.number().describe("How many were granted."),
  deviceSeconds: z.number().describe("How long devices were held."),
  idleSeconds: z.number().describe("The part of that in which they were not used. A renewal is not a use."),
  waitSeconds: z.number().describe("How long refused requests went on asking."),
  refusals: z.number().describe("Requests that got no device. A wait for a turn counts once."),
});
export type UsageAmounts = z.infer<typeof amountsSchema>;

const rowSchema = z.object({ key: z.string(), ...amountsSchema.shape });
export type UsageRow = z.infer<typeof rowSchema>;

const fullSchema = z.object({
  knownSince: z.string().describe("Later than the report's `since` if the host was not yet recording this."),
  seconds: z.number().describe("How long at least one platform had no room."),
  platforms: z.array(z.object({ platform: z.string(), seconds: z.number() })),
  hours: z
    .array(z.object({ hour: z.string().describe("Such as 2027-01-31T09."), seconds: z.number() }))
    .describe("Each hour in which it was full at all, oldest first."),
  waitSeconds: z.number().describe("The waiting for a platform while it was full."),
  refusals: z.number().describe("The refusals for a platform while it was full."),
  silentSeconds: z.number().describe("How long leases of a full platform were held beyond 5 minutes without a use."),
});

export const usageReportSchema = z.object({
  rows: z.array(rowSchema).describe("Days oldest first. Users and shapes with the most device time first."),
  total: amountsSchema.extend({ longestWaitSeconds: z.number() }),
  full: fullSchema,
  since: z.string(),
  until: z.string(),
  timeZone: z.string(),
});
export type UsageReport = z.infer<typeof usageReportSchema>;

export const usageSchema = z.object({
  buckets: z
    .array(
      z.object({
        at: z.string(),
        leases: z.number().describe("The most that were held at once."),
        refusals: z.number(),
      }),
    )
    .describe("Each quarter of an hour of the last day."),
});
export type Usage = z.infer<typeof usageSchema>;
