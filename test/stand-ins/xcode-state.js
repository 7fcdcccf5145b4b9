import { join } from "node:path";
import { DIR, readJson } from "./tool.js";

const TYPE = "com.apple.CoreSimulator.SimDeviceType.";
const packed = (major) => major << 16;

export const DEVICE_TYPES = [
  { name: "iPhone 17", productFamily: "iPhone", min: packed(26), max: 4294967295 },
  { name: "iPhone 16", productFamily: "iPhone", min: packed(18), max: 4294967295 },
  { name: "iPhone Xs", productFamily: "iPhone", min: packed(12), max: packed(19) - 1 },
  { name: "iPad Air 11-inch (M4)", productFamily: "iPad", min: packed(26), max: 4294967295 },
  { name: "iPad Air 11-inch (M3)", productFamily: "iPad", min: packed(18), max: 4294967295 },
  { name: "Apple Watch Ultra 3 (49mm)", productFamily: "Apple Watch", min: packed(26), max: 4294967295 },
].map(({ min, max, ...type }) => ({
  ...type,
  identifier: TYPE + type.name.replace(/[()]/g, "").replaceAll(" ", "-"),
  minRuntimeVersion: min,
  maxRuntimeVersion: max,
}));

export const XCODE_FILE = join(DIR, "xcode.json");

/** `{ build, runtimes: { version: build } }`, which a test or a download may change. */
export const xcode = readJson(XCODE_FILE, { build: "17F113", runtimes: { 18.6: "22G86", "26.4.1": "23E254" } });

export const RUNTIMES = Object.entries(xcode.runtimes).map(([version, buildversion]) => {
  const [major, minor] = version.split(".").map(Number);
  const runs = (type) =>
    type.productFamily !== "Apple Watch" &&
    type.minRuntimeVersion <= packed(major) &&
    packed(major) <= type.maxRuntimeVersion;
  return {
    identifier: `com.apple.CoreSimulator.SimRuntime.iOS-${major}-${minor}`,
    name: `iOS ${major}.${minor}`,
    version,
    buildversion,
    isAvailable: true,
    supportedDeviceTypes: DEVICE_TYPES.filter(runs).map(({ identifier, name }) => ({ identifier, name })),
  };
});
