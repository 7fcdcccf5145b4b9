/** The supervisor's settings. They live in the host's config file. */

import { Cron } from "croner";
import * as z from "zod";
import { messageOf } from "./errors.ts";

const OPTIONAL_STEPS = ["drain", "sweep", "restart", "restart-simulator-service", "doctor"] as const;

function cronProblem(pattern: string): string | undefined {
  if (!/^@\w+$|^\S+( +\S+){4,5}$/.test(pattern.trim())) return 'must be a cron pattern, such as "30 3 * * 0"';
  try {
    return new Cron(pattern.trim()).nextRun() ? undefined : "names a day that never comes";
  } catch (error) {
    return messageOf(error);
  }
}

function isTimeZone(timeZone: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat("en", { timeZone }));
  } catch {
    return false;
  }
}

const scheduleSchema = z.string().superRefine((pattern, context) => {
  const problem = cronProblem(pattern);
  if (problem) context.addIssue(problem);
});

const receiverSchema = z
  .url({ protocol: /^https?$/, error: "must be an http(s) URL" })
  .refine((url) => !URL.parse(url)?.username && !URL.parse(url)?.password, "must not hold a user name or password");

export const upkeepSettings = {
  maintenance: z
    .strictObject({
      schedule: scheduleSchema.nullable().default(null),
      timeZone: z.string().refine(isTimeZone, "must be a time zone, such as Europe/Warsaw").nullable().default(null),
      graceSeconds: z.number().min(0).max(86_400).default(300),
      steps: z
        .array(z.enum(OPTIONAL_STEPS))
        .refine(
          (steps) => steps.length === 0 || steps.includes("drain"),
          'must include "drain", which makes the other steps safe, or be [] to switch maintenance off',
        )
        .default(["drain", "sweep", "doctor"]),
    })
    .prefault({}),
  updates: z
    .strictObject({
      drainSeconds: z.number().min(0).max(3600).default(60),
      probationSeconds: z.number().min(0).max(60).default(3),
    })
    .prefault({}),
  webhooks: z.strictObject({ urls: z.array(receiverSchema).max(10).default([]) }).prefault({}),
  supervisor: z.strictObject({ hangSeconds: z.number().min(1).max(3600).default(30) }).prefault({}),
};
