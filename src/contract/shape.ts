import * as z from "zod";
import { lineOfText, problemSchema } from "./parse.ts";
import { normalizeName } from "./text.ts";
import { isVersionQuery, matchesVersion } from "./versions.ts";

export const PLATFORMS = ["ios", "android", "web"] as const;
export const platformSchema = z.enum(PLATFORMS);
export type Platform = z.infer<typeof platformSchema>;

export const shapeSchema = z.object({
  platform: platformSchema,
  deviceType: lineOfText(200),
  osVersion: lineOfText(64).refine(isVersionQuery, "must be a version or range such as 26, 26.4 or >=26").optional(),
});
export type Shape = z.infer<typeof shapeSchema>;

export const imageTagSchema = z.string().regex(/^[\w-]{1,64}$/, "must be a tag such as google_apis");
export const udidSchema = z.string().regex(/^\w[\w.:-]{0,99}$/, "must be a UDID or a serial");

/** The stock client may leave the model to the host. What a person types is parsed with `.strict()`, to catch typos. */
export const shapeRequestSchema = shapeSchema.partial({ deviceType: true }).extend({
  imageTag: imageTagSchema.optional().describe("Android only: the kind of system image."),
  udid: udidSchema
    .optional()
    .describe("In place of a model: the UDID or serial of a device that the host does not manage."),
});
export type ShapeRequest = z.infer<typeof shapeRequestSchema>;

/** A request as it is stored. It has no rules, so a rule that is tightened later cannot make a stored row unreadable. */
export const storedShapeRequestSchema: z.ZodType<ShapeRequest> = z.object({
  platform: platformSchema,
  deviceType: z.string().optional(),
  osVersion: z.string().optional(),
  imageTag: z.string().optional(),
  udid: z.string().optional(),
});

export const runtimeSchema = z.object({
  id: z.string(),
  osVersion: z.string(),
  apiLevel: z.string().optional(),
  imageTag: z.string().optional(),
  build: z.string().optional().describe("Changes with the runtime or its tools. A device of another build is stale."),
});
export type Runtime = z.infer<typeof runtimeSchema>;

const modelSchema = z.object({ id: z.string(), name: z.string(), runtimeIds: z.array(z.string()) });
export type Model = z.infer<typeof modelSchema>;

export const catalogSchema = z.object({
  defaultModelId: z.string().optional(),
  models: z.array(modelSchema),
  runtimes: z.array(runtimeSchema),
});
export type Catalog = z.infer<typeof catalogSchema>;

export const platformCatalogSchema = catalogSchema.extend({
  platform: platformSchema,
  available: z.boolean(),
  problem: problemSchema.optional(),
});
export type PlatformCatalog = z.infer<typeof platformCatalogSchema>;

/** A shape pinned to one model and one installed runtime. */
export const resolvedShapeSchema = runtimeSchema.omit({ id: true }).extend({
  platform: platformSchema,
  deviceType: z.string(),
  modelId: z.string(),
  runtimeId: z.string(),
  /** Set for a device that is not ours to erase or delete: a borrowed one, or a seat's. */
  udid: z.string().optional(),
});
export type ResolvedShape = z.infer<typeof resolvedShapeSchema>;

export function publicShape({ platform, deviceType, osVersion }: ShapeRequest): Shape {
  return { platform, deviceType: deviceType ?? "default", osVersion };
}

export function describeShape({ platform, deviceType, osVersion, udid }: ShapeRequest): string {
  return `${deviceType ?? udid ?? "default device"} (${[platform, osVersion].filter(Boolean).join(" ")})`;
}

export function sameResolvedShape(a: ResolvedShape, b: ResolvedShape): boolean {
  return (
    a.platform === b.platform &&
    a.modelId === b.modelId &&
    a.runtimeId === b.runtimeId &&
    a.build === b.build &&
    a.udid === b.udid
  );
}

/** Equal for requests that differ only in letter case and spacing. */
export function shapeFingerprint({ platform, deviceType = "", osVersion = "", imageTag, udid }: ShapeRequest): string {
  return JSON.stringify([platform, normalizeName(deviceType), normalizeName(osVersion), imageTag, udid?.toLowerCase()]);
}

export function sameUdid(a: string, b: string | undefined): boolean {
  return a.toLowerCase() === b?.toLowerCase();
}

/** Whether a device of this shape is a fair answer to the request. */
export function satisfies(shape: ResolvedShape, request: ShapeRequest): boolean {
  const names = [shape.deviceType, shape.modelId].map(normalizeName);
  return (
    shape.platform === request.platform &&
    (request.udid === undefined || sameUdid(request.udid, shape.udid)) &&
    (request.imageTag === undefined || request.imageTag === shape.imageTag) &&
    (request.deviceType === undefined || names.includes(normalizeName(request.deviceType))) &&
    (request.osVersion === undefined || matchesVersion(shape, request.osVersion))
  );
}
