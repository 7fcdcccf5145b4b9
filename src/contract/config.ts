/** Every setting, with its default. docs/settings.md says what each means. The files hold only what the owner has set. */

import { isIP } from "node:net";
import { isAbsolute } from "node:path";
import { Cron } from "croner";
import * as z from "zod";
import { MAX_TTL_MS } from "./api.ts";
import { messageOf } from "./errors.ts";
import { imageTagSchema, type Platform, shapeSchema, udidSchema } from "./shape.ts";
import { type Reservation, reservationSchema, userLimitSchema } from "./sharing.ts";
import { isTimeZone } from "./web-preferences.ts";

export type ListenAddress = { host: string; port: number };

const hostNameSchema = z.string().refine((name) => isIP(name) !== 0 || z.hostname().safeParse(name).success, {
  error: "must be a host name or an IP address",
});

export function parseListenAddress(text: string): ListenAddress | undefined {
  const match = /^(?:\[([^\]]+)\]|([^:]+)):(\d{1,5})$/.exec(text);
  const host = hostNameSchema.safeParse(match?.[1] ?? match?.[2]).data;
  const port = Number(match?.[3]);
  return host !== undefined && port <= 65_535 ? { host, port } : undefined;
}

export function formatAddress({ host, port }: ListenAddress): string {
  return `${isIP(host) === 6 ? `[${host}]` : host}:${port}`;
}

function cronProblem(pattern: string): string | undefined {
  if (!/^@\w+$|^\S+( +\S+){4,5}$/.test(pattern.trim())) return 'must be a cron pattern, such as "30 3 * * 0"';
  try {
    return new Cron(pattern.trim()).nextRun() ? undefined : "names a day that never comes";
  } catch (error) {
    return messageOf(error);
  }
}

const scheduleSchema = z.string().superRefine((pattern, context) => {
  const problem = cronProblem(pattern);
  if (problem) context.addIssue(problem);
});

const receiverSchema = z
  .url({ protocol: /^https?$/, error: "must be an http(s) URL" })
  .refine((url) => !URL.parse(url)?.username && !URL.parse(url)?.password, "must not hold a user name or password");

const NOT_AN_ADDRESS = "must be HOST:PORT, such as 127.0.0.1:7410";
const listenSchema = z.string(NOT_AN_ADDRESS).refine((text) => parseListenAddress(text) !== undefined, NOT_AN_ADDRESS);
const addressRangeSchema = z.union([z.ipv4(), z.ipv6(), z.cidrv4(), z.cidrv6()], {
  error: "must be an IP address, or a range such as 10.0.0.0/24",
});
const timeZoneSchema = z.string().refine(isTimeZone, "must be a time zone, such as Europe/Warsaw");
const stepsSchema = z
  .array(z.enum(["drain", "sweep", "restart", "restart-simulator-service", "doctor"]))
  .refine(
    (steps) => steps.length === 0 || steps.includes("drain"),
    'must include "drain", which makes the other steps safe, or be [] to switch maintenance off',
  );

const GIB = 2 ** 30;
const DAY_SECONDS = MAX_TTL_MS / 1000;
const atLeastZero = z.number().min(0);
const between = (min: number, max: number): z.ZodNumber => z.number().min(min).max(max);
const whole = (min: number, max: number = Number.MAX_SAFE_INTEGER): z.ZodNumber => z.number().int().min(min).max(max);
const optionalPath = z.string().refine(isAbsolute, "must be an absolute path").nullable().default(null);

/** Every setting in a group has a default, so the group may be left out. */
function group<S extends z.ZodRawShape>(settings: S): z.ZodPrefault<z.ZodObject<S, z.core.$strict>> {
  return z.strictObject(settings).prefault({} as never);
}

const httpsUrlSchema = z.url({ protocol: /^https$/, error: "must be an https:// URL" });

const userLimits = { maxPerUser: whole(1).default(100), limits: z.array(userLimitSchema).max(100).default([]) };

export const hostSettingsSchema = z.strictObject({
  listen: listenSchema.default("127.0.0.1:7410"),
  publicUrl: httpsUrlSchema.nullable().default(null),
  trustedProxies: z.array(addressRangeSchema).max(32).default([]),
  tls: group({
    names: z.array(hostNameSchema).max(32).default([]),
    certFile: optionalPath,
    keyFile: optionalPath,
    caFile: optionalPath,
    proxyCaFile: optionalPath,
  }),
  uploads: group({ quotaBytes: atLeastZero.default(8 * GIB) }),
  artifacts: group({ quotaBytes: atLeastZero.default(4 * GIB), keepHours: between(0, 100_000).default(72) }),
  commands: group({ maxScriptSeconds: whole(1, DAY_SECONDS).default(1800) }),
  maintenance: group({
    schedule: scheduleSchema.nullable().default(null),
    timeZone: timeZoneSchema.nullable().default(null),
    graceSeconds: between(0, DAY_SECONDS).default(300),
    steps: stepsSchema.default(["drain", "sweep", "doctor"]),
  }),
  updates: group({ drainSeconds: between(0, 3600).default(60), probationSeconds: between(0, 60).default(3) }),
  webhooks: group({ urls: z.array(receiverSchema).max(10).default([]) }),
  supervisor: group({ hangSeconds: between(1, 3600).default(30) }),
  heavy: group({ slots: whole(1, 64).nullable().default(null) }),
  audit: group({ keepDays: between(0, 10_000).default(90) }),
  leases: group({
    ...userLimits,
    maxAgeSeconds: whole(1).default(DAY_SECONDS),
    idleSeconds: whole(1, DAY_SECONDS).default(600),
    longSilenceSeconds: whole(1, DAY_SECONDS).default(600),
    quotaBytes: group({
      ios: whole(1).default(8 * GIB),
      android: whole(1).default(8 * GIB),
      web: whole(1).default(GIB / 2),
    }),
  }),
});
export type HostConfig = z.infer<typeof hostSettingsSchema>;

/** The settings that say how the API is reached. */
export type ServerConfig = Pick<HostConfig, "listen" | "publicUrl" | "trustedProxies" | "tls">;

/** The settings of a host or a gateway whose change waits for its next start. */
export const READ_AT_START = /^(listen|advertise|publicUrl|trustedProxies|tls\.)/;

export const gatewaySettingsSchema = hostSettingsSchema
  .pick({ publicUrl: true, trustedProxies: true, tls: true, audit: true, webhooks: true })
  .extend({
    listen: listenSchema.default("127.0.0.1:7420"),
    advertise: httpsUrlSchema.nullable().default(null),
    leases: group(userLimits),
  });
export type GatewayConfig = z.infer<typeof gatewaySettingsSchema>;

const limit = whole(0, 10_000).optional();
const platformLimits = group({ running: limit, managed: limit });
const warmShapeSchema = shapeSchema.extend({ imageTag: imageTagSchema.optional(), count: whole(0, 1000) }).strict();

export const allocatorSettingsSchema = z.strictObject({
  capacity: group({
    running: limit,
    concurrentBoots: whole(1, 1000).optional(),
    reserved: z.array(reservationSchema).max(100).default([]),
    ios: platformLimits,
    android: platformLimits,
    web: platformLimits,
  }),
  warm: z.array(warmShapeSchema).max(100).default([]),
  disk: group({ floorBytes: atLeastZero.default(5 * GIB) }),
  pressure: group({ maxLoadRatio: atLeastZero.default(4), minAvailableMemoryRatio: between(0, 1).default(0.1) }),
  health: group({
    intervalSeconds: between(0.1, 3600).nullable().default(null),
    bootStallSeconds: between(1, 900).default(180),
    offlineSeconds: between(1, 3600).default(180),
  }),
  unmanaged: group({ allow: z.array(udidSchema).max(100).default([]) }),
  android: group({
    adbPort: whole(1024, 65_535).nullable().default(null),
    gpu: z
      .enum(["auto", "host", "software", "swiftshader", "swangle", "lavapipe", "swiftshader_indirect"])
      .default("auto"),
    remoteAdb: z.boolean().default(false),
  }),
  web: group({ browser: optionalPath, allowLoopback: z.boolean().default(false) }),
});
type AllocatorSettings = z.infer<typeof allocatorSettingsSchema>;

type PlatformLimits = { running: number; managed: number };
export type CapacityLimits = { running: number; concurrentBoots: number; reserved: Reservation[] } & Record<
  Platform,
  PlatformLimits
>;
export type AllocatorConfig = Omit<AllocatorSettings, "capacity"> & { capacity: CapacityLimits };

export type MachineSize = { cores: number; memoryBytes: number };

/** Fills in the limits that follow the machine: about 1 GiB a browser and 4 GiB a simulator, after 4 for the OS. */
export function withDefaultLimits(settings: AllocatorSettings, { cores, memoryBytes }: MachineSize): AllocatorConfig {
  const usableGiB = memoryBytes / GIB - 4;
  const atLeast = (floor: number, ...bounds: number[]): number => Math.max(floor, Math.floor(Math.min(...bounds)));
  const { capacity } = settings;
  const running = capacity.running ?? atLeast(3, cores * 2, usableGiB);
  const limitsOf = (platform: Platform, fallback: number): PlatformLimits => {
    const platformRunning = capacity[platform].running ?? fallback;
    return { running: platformRunning, managed: capacity[platform].managed ?? platformRunning };
  };
  return {
    ...settings,
    capacity: {
      running,
      concurrentBoots: capacity.concurrentBoots ?? atLeast(2, cores / 4),
      reserved: capacity.reserved,
      ios: limitsOf("ios", atLeast(1, cores / 2, usableGiB / 4)),
      android: limitsOf("android", atLeast(1, cores / 4, usableGiB / 4)),
      web: limitsOf("web", running),
    },
  };
}
