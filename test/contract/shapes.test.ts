import * as fc from "fast-check";
import { expect, test } from "vitest";
import { resolveShape } from "../../src/contract/resolve-shape.ts";
import { satisfies, shapeSchema } from "../../src/contract/shape.ts";

const VERSIONS = ["17.0", "17.0.1", "18.2", "18.10", "26.0", "26.4.1"];
const IOS = {
  platform: "ios",
  runtimes: VERSIONS.map((osVersion) => ({ id: osVersion, osVersion })),
  models: [
    { id: "com.apple.iPhone-16", name: "iPhone 16", runtimeIds: VERSIONS.slice(2) },
    { id: "com.apple.iPhone-XR", name: "iPhone Xʀ", runtimeIds: VERSIONS.slice(0, 3) },
    { id: "com.apple.iPhone-6", name: "iPhone 6", runtimeIds: [] },
  ],
};
const resolve = (deviceType, osVersion, catalog = IOS) =>
  resolveShape(catalog, { platform: catalog.platform, deviceType, osVersion });

test.each([
  ["iPhone 16", undefined, "26.4.1"],
  ["iPhone Xʀ", undefined, "18.2"],
  ["iPhone 16", "18", "18.10"],
  ["iPhone Xʀ", "18", "18.2"],
  ["iPhone 16", ">=26", "26.4.1"],
  ["iPhone 16", ">= 17 <26", "18.10"],
  ["iPhone 16", "<=18", "18.10"],
  ["iPhone 16", "26.0", "26.0"],
  ["iPhone 16", "26.4", "26.4.1"],
  ["iPhone 16", "iOS 18.x", "18.10"],
  ["iPhone Xʀ", "17.0", "17.0"],
  ["iPhone Xʀ", "iOS 17.0", "17.0"],
  ["iPhone Xʀ", "17", "17.0.1"],
  [" iphone_16 ", "26.0.0", "26.0"],
  ["com.apple.iPhone-16", "18.2", "18.2"],
])("%s on %s resolves to %s", (deviceType, osVersion, expected) => {
  expect(resolve(deviceType, osVersion).shape.osVersion).toBe(expected);
});

test.each([
  ["iPhone 16", "18.1"],
  ["iPhone 16", "26.4.2"],
  ["iPhone 16", ">26"],
  ["iPhone Xʀ", "26"],
  ["iPhone 6", undefined],
])("%s on %s needs preparation, and hears what is installed", (deviceType, osVersion) => {
  expect(resolve(deviceType, osVersion).refusal).toMatchObject({
    reason: "preparation_required",
    message: expect.stringContaining("Installed: 26.4.1, 26.0, 18.10, 18.2, 17.0.1, 17.0"),
  });
});

test("an unknown model gets the nearest names that can run", () => {
  expect(resolve("iPhone 61").refusal.alternatives.map(({ deviceType }) => deviceType)).toEqual([
    "iPhone 16",
    "iPhone Xʀ",
  ]);
});

test("a runtime with an API level answers to that and to its version", () => {
  const runtimes = [
    { id: "34", osVersion: "14", apiLevel: "34" },
    { id: "36", osVersion: "16", apiLevel: "36" },
  ];
  const android = {
    platform: "android",
    runtimes,
    models: [{ id: "pixel_8", name: "Pixel 8", runtimeIds: ["34", "36"] }],
  };
  const levels = ["34", "14", "<=15", ">=35"].map((query) => resolve("Pixel 8", query, android).shape.apiLevel);
  expect(levels).toEqual(["34", "34", "34", "36"]);
});

test("whatever a request resolves to satisfies it, and is a runtime of that model", async () => {
  const version = fc
    .array(fc.constantFrom(0, 1, 2, 4, 10, 17, 18, 26), { minLength: 1, maxLength: 3 })
    .map((parts) => parts.join("."));
  const query = fc.tuple(fc.constantFrom("", "=", ">=", ">", "<=", "<"), version).map((parts) => parts.join(""));
  const holds = (model, osVersion) => {
    const request = shapeSchema.parse({ platform: "ios", deviceType: model.name, osVersion });
    const { shape } = resolveShape(IOS, request);
    const fits = (candidate) =>
      satisfies({ platform: "ios", deviceType: model.name, modelId: model.id, osVersion: candidate }, request);
    return shape ? fits(shape.osVersion) && model.runtimeIds.includes(shape.runtimeId) : !model.runtimeIds.some(fits);
  };
  await fc.assert(fc.property(fc.constantFrom(...IOS.models), query, holds), { seed: 1, numRuns: 1000 });
});
