import type { Resolution } from "./allocator-protocol.ts";
import { refusalOf } from "./refusals.ts";
import type { Model, PlatformCatalog, Runtime, Shape, ShapeRequest } from "./shape.ts";
import { nearestNames, normalizeName } from "./text.ts";
import { compareVersions, matchesVersion } from "./versions.ts";

function findModel({ models, defaultModelId }: PlatformCatalog, wanted: string | undefined): Model | undefined {
  if (wanted === undefined) return models.find(({ id }) => id === defaultModelId);
  const name = normalizeName(wanted);
  return (
    models.find((model) => normalizeName(model.name) === name) ?? models.find(({ id }) => normalizeName(id) === name)
  );
}

export function newestFirst(a: Runtime, b: Runtime): number {
  return compareVersions(b.osVersion, a.osVersion) || compareVersions(b.apiLevel ?? "0", a.apiLevel ?? "0");
}

/** The newest that fits, except that asking for 17.0 gets 17.0 itself ahead of 17.0.1. */
export function pickRuntime(candidates: Runtime[], query: string | undefined): Runtime | undefined {
  if (query === undefined) return candidates[0];
  const fitting = candidates.filter((runtime) => matchesVersion(runtime, query));
  const exact = /^[^<>\d]*(\d+(?:\.\d+)+)$/.exec(query)?.[1];
  return fitting.find(({ osVersion }) => osVersion === exact) ?? fitting[0];
}

function listVersions(runtimes: Runtime[]): string {
  const names = runtimes.map(({ osVersion, apiLevel, imageTag }) =>
    apiLevel ? `${osVersion} (API ${apiLevel}${imageTag ? `, ${imageTag}` : ""})` : osVersion,
  );
  return [...new Set(names)].join(", ") || "none";
}

function unknownModel({ platform, models }: PlatformCatalog, wanted: string | undefined): Resolution {
  const usable = models.filter(({ runtimeIds }) => runtimeIds.length > 0).map(({ name }) => name);
  const nearest = nearestNames(wanted ?? "", usable, 3);
  const suggestion = nearest.length > 0 ? ` The nearest are ${nearest.map((name) => `"${name}"`).join(", ")}.` : "";
  return {
    refusal: {
      reason: "device_unavailable",
      message: `There is no ${wanted === undefined ? `default ${platform} device` : `${platform} device named "${wanted}"`}.${suggestion}`,
      hint: "`simhost catalog` lists every device.",
      alternatives: nearest.map((deviceType) => ({ platform, deviceType })),
    },
  };
}

/** Resolves a request against what is installed. It never leads to a download. */
export function resolveShape(catalog: PlatformCatalog, request: ShapeRequest): Resolution {
  if (catalog.problem) return { refusal: refusalOf(catalog.problem) };
  const { platform } = catalog;
  const model = findModel(catalog, request.deviceType);
  if (!model) return unknownModel(catalog, request.deviceType);

  const installed = catalog.runtimes.toSorted(newestFirst);
  const compatible = installed.filter(({ id }) => model.runtimeIds.includes(id));
  const runtime = pickRuntime(
    compatible.filter(({ imageTag }) => imageTag === (request.imageTag ?? imageTag)),
    request.osVersion,
  );
  if (runtime) {
    const { id: runtimeId, ...release } = runtime;
    return { shape: { platform, deviceType: model.name, modelId: model.id, runtimeId, ...release } };
  }

  const wanted = [platform, request.osVersion, request.imageTag].filter(Boolean).join(" ");
  return {
    refusal: {
      reason: "preparation_required",
      message: `No installed ${wanted} runtime runs ${model.name}. Installed: ${listVersions(installed)}. Of those, ${model.name} runs on: ${listVersions(compatible)}.`,
      hint: "Ask for an installed version, or have the host's owner install this one with `simhost prepare`. Asking for a device never starts a download.",
      alternatives: [...new Set(compatible.map(({ osVersion }) => osVersion))].map(
        (osVersion): Shape => ({ platform, deviceType: model.name, osVersion }),
      ),
    },
  };
}
