/** The settings that name users: `leases.limits` and `capacity.reserved`. */

import * as z from "zod";
import { PLATFORMS } from "./shape.ts";

type Users = string | string[];

const NOT_USERS = 'must name users, such as ["ci", "agent-*"]';
const NAME_OR_PATTERN = /^(fleet:)?[\p{L}\p{N}*][\p{L}\p{M}\p{N}._@+*-]{0,63}$/u;

function folded(name: string): string {
  return name.trim().normalize("NFC").toLowerCase();
}

/** Names ignore letter case, and may be written as a list or with commas. */
export function patternsIn(users: Users): string[] {
  return [users].flat().join(",").split(",").map(folded).filter(Boolean);
}

export function isAmongUsers(users: Users, userId: string): boolean {
  return patternsIn(users).some((pattern) =>
    new RegExp(`^${pattern.split(/\*+/).map(RegExp.escape).join(".*")}$`).test(folded(userId)),
  );
}

export function describeUsers(users: Users): string {
  return patternsIn(users).join(", ");
}

const usersSchema = z
  .union([z.string(), z.array(z.string()).max(1000)], { error: NOT_USERS })
  .refine(
    (users) => patternsIn(users).length > 0 && patternsIn(users).every((one) => NAME_OR_PATTERN.test(one)),
    NOT_USERS,
  );

const typedPlatformSchema = z.preprocess(
  (name) => (typeof name === "string" ? folded(name) : name),
  z.enum(PLATFORMS, `must be one of ${PLATFORMS.join(", ")}`),
);

export const userLimitSchema = z.strictObject({
  users: usersSchema,
  maxLeases: z.number().int().min(0).optional(),
  maxAgeSeconds: z.number().min(1).max(315_360_000).optional(),
  maxTtlSeconds: z.number().min(1).max(86_400).optional(),
  platforms: z
    .array(typedPlatformSchema, 'must be a list, such as ["web"]')
    .min(1, 'must name a platform, such as ["web"]')
    .optional(),
});
export type UserLimit = z.infer<typeof userLimitSchema>;

export const reservationSchema = z.strictObject({
  users: usersSchema,
  count: z.number().int().min(1).max(10_000),
  platform: typedPlatformSchema.optional(),
});
export type Reservation = z.infer<typeof reservationSchema>;

/** The first entry that matches applies. */
export function limitOn(limits: readonly UserLimit[], userId: string): UserLimit | undefined {
  return limits.find(({ users }) => isAmongUsers(users, userId));
}

export function describeReservation({ users, count, platform }: Reservation): string {
  return `${count} ${platform ? `${platform} ` : ""}slot${count === 1 ? "" : "s"} for ${describeUsers(users)}`;
}
