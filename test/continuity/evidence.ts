import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { parseEvidence } from "../../src/continuity/evidence.ts";
import { judge } from "../../src/continuity/judge.ts";
import { scratchDir } from "../support/commands.ts";

export const HOST = "larch-studio-7.office.example";
export const UDID = "3F0A9C52-61D7-4E28-B4A3-90C5E7D1F26B";
const NEW_UDID = "B7E41D08-2C95-4A6F-8D13-5E0F6A2C97D4";

export const dataRootOf = (udid) => `/Users/builder/Library/Developer/CoreSimulator/Devices/${udid}/data`;

/** A device that came through a deploy, with `changes` to any of the three files. */
export function survival({ before, after, deploy } = {}) {
  const device = {
    udid: UDID,
    runtimeDeviceType: "iOS 26.4 / iPhone 16",
    hostIdentity: HOST,
    processSupervisor: "launchd",
    coreSimulatorDataRoot: dataRootOf(UDID),
    bootedSince: "2027-02-01T06:15:00Z",
    lifecycleState: "booted",
    responsive: true,
    reportingStatus: "reporting",
    activeWork: false,
  };
  const worker = (automobileVersion, workerIncarnation, daemon) => ({
    automobileVersion,
    workerIncarnation,
    processIds: { daemon, runner: daemon + 9, coreSimulatorService: 4417 },
  });
  return {
    before: { ...device, ...worker("3.1.0", "worker-first", 52810), ...before },
    after: { ...device, ...worker("3.2.0", "worker-second", 58933), ...after },
    deploy: { startedAt: "2027-02-01T09:00:00Z", completedAt: "2027-02-01T09:04:00Z", ...deploy },
  };
}

export function replacement({ before, after, deploy } = {}) {
  const successor = {
    udid: NEW_UDID,
    coreSimulatorDataRoot: dataRootOf(NEW_UDID),
    bootedSince: "2027-02-01T09:02:00Z",
  };
  return survival({ before, after: { ...successor, ...after }, deploy: { plannedReplacement: true, ...deploy } });
}

export function judged(files) {
  return judge(parseEvidence(files, { before: "before", after: "after", deploy: "deploy" }));
}

/** Writes the three files for one test. Text and bytes go as they are, and null is a file that does not exist. */
export function saved(files) {
  const dir = scratchDir();
  onTestFinished(() => rmSync(dir, { recursive: true }));
  const paths = Object.fromEntries(["before", "after", "deploy"].map((side) => [side, join(dir, `${side}.json`)]));
  for (const [side, path] of Object.entries(paths)) {
    const content = files[side];
    if (content !== null)
      writeFileSync(path, typeof content === "string" || Buffer.isBuffer(content) ? content : JSON.stringify(content));
  }
  return paths;
}

export const flagsFor = (paths) => Object.entries(paths).flatMap(([side, path]) => [`--${side}`, path]);
