/** Every setting, with its default. The files hold only what the operator has changed. */

import { isIP } from "node:net";
import { isAbsolute } from "node:path";
import * as z from "zod";
import { MAX_TTL_MS } from "./api.ts";
import { imageTagSchema, type Platform, shapeSchema, udidSchema } from "./shape.ts";
import { upkeepSettings } from "./upkeep-settings.ts";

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

const NOT_AN_ADDRESS = "must be HOST:PORT, such as 127.0.0.1:7410";
const optionalPath = z.string().refine(isAbsolute, "must be an absolute path").nullable().default(null);

export const hostSettingsSchema = z.strictObject({
  listen: z
    .string(NOT_AN_ADDRESS)
    .refine((text) => parseListenAddress(text) !== undefined, NOT_AN_ADDRESS)
    .default("127.0.0.1:7410"),
  publicUrl: z
    .url({ protocol: /^https$/, error: "must be an https:// URL" })
    .nullable()
    .default(null),
  tls: z
    .strictObject({
      names: z.array(hostNameSchema).max(32).default([]),
      certFile: optionalPath,
      keyFile: optionalPath,
      caFile: optionalPath,
    })
    .prefault({}),
  uploads: z
    .strictObject({
      quotaBytes: z
        .number()
        .min(0)
        .default(8 * 2 ** 30),
    })
    .prefault({}),
  artifacts: z
    .strictObject({
      quotaBytes: z
        .number()
        .min(0)
        .default(4 * 2 ** 30),
      keepHours: z.number().min(0).max(100_000).default(72),
    })
    .prefault({}),
  commands: z
    .strictObject({
      maxScriptSeconds: z
        .number()
        .int()
        .min(1)
        .max(MAX_TTL_MS / 1000)
        .default(1800),
    })
    .prefault({}),
  ...upkeepSettings,
  heavy: z.strictObject({ slots: z.number().int().min(1).max(64).nullable().default(null) }).prefault({}),
  audit: z.strictObject({ keepDays: z.number().min(0).max(10_000).default(90) }).prefault({}),
  leases: z
    .strictObject({
      maxPerUser: z.number().int().min(1).default(100),
      maxAgeSeconds: z
        .number()
        .int()
        .min(1)
        .default(24 * 3600),
      idleSeconds: z
        .number()
        .int()
        .min(1)
        .max(MAX_TTL_MS / 1000)
        .default(600),
    })
    .prefault({}),
});
export type HostConfig = z.infer<typeof hostSettingsSchema>;

const limit = z.number().int().min(0).max(10_000).optional();
const platformLimits = z.strictObject({ running: limit, managed: limit }).prefault({});

export const allocatorSettingsSchema = z.strictObject({
  capacity: z
    .strictObject({
      running: limit,
      concurrentBoots: z.number().int().min(1).max(1000).optional(),
      ios: platformLimits,
      android: platformLimits,
      web: platformLimits,
    })
    .prefault({}),
  warm: z
    .array(shapeSchema.extend({ imageTag: imageTagSchema.optional(), count: z.number().int().min(0).max(1000) }))
    .max(100)
    .default([]),
  disk: z
    .strictObject({
      floorBytes: z
        .number()
        .min(0)
        .default(5 * 2 ** 30),
    })
    .prefault({}),
  pressure: z
    .strictObject({
      maxLoadRatio: z.number().min(0).default(4),
      minAvailableMemoryRatio: z.number().min(0).max(1).default(0.1),
    })
    .prefault({}),
  health: z.strictObject({ intervalSeconds: z.number().min(0.1).max(3600).nullable().default(null) }).prefault({}),
  unmanaged: z.strictObject({ allow: z.array(udidSchema).max(100).default([]) }).prefault({}),
  android: z
    .strictObject({
      adbPort: z.number().int().min(1024).max(65_535).nullable().default(null),
      gpu: z.enum(["auto", "host", "swiftshader_indirect"]).default("auto"),
    })
    .prefault({}),
  web: z.strictObject({ browser: optionalPath, allowLoopback: z.boolean().default(false) }).prefault({}),
});
type AllocatorSettings = z.infer<typeof allocatorSettingsSchema>;

type PlatformLimits = { running: number; managed: number };
export type CapacityLimits = { running: number; concurrentBoots: number } & Record<Platform, PlatformLimits>;
export type AllocatorConfig = Omit<AllocatorSettings, "capacity"> & { capacity: CapacityLimits };

export type MachineSize = { cores: number; memoryBytes: number };

/** Fills in the limits that follow the machine: about 1 GiB a browser and 4 GiB a simulator, after 4 for the OS. */
export function withDefaultLimits(settings: AllocatorSettings, { cores, memoryBytes }: MachineSize): AllocatorConfig {
  const spareGiB = memoryBytes / 2 ** 30 - 4;
  const atLeast = (floor: number, ...bounds: number[]): number => Math.max(floor, Math.floor(Math.min(...bounds)));
  const { capacity } = settings;
  const running = capacity.running ?? atLeast(3, cores * 2, spareGiB);
  const limitsOf = (platform: Platform, fallback: number): PlatformLimits => {
    const platformRunning = capacity[platform].running ?? fallback;
    return { running: platformRunning, managed: capacity[platform].managed ?? platformRunning };
  };
  return {
    ...settings,
    capacity: {
      running,
      concurrentBoots: capacity.concurrentBoots ?? atLeast(2, cores / 4),
      ios: limitsOf("ios", atLeast(1, cores / 2, spareGiB / 4)),
      android: limitsOf("android", atLeast(1, cores / 4, spareGiB / 4)),
      web: limitsOf("web", running),
    },
  };
}
