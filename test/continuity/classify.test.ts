import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { subjectOf } from "../../src/continuity/applying.ts";
import { isSoundBaseline } from "../../src/continuity/classify.ts";
import { readEvidence } from "../../src/continuity/files.ts";
import { judge } from "../../src/continuity/judge.ts";
import { describeResult } from "../../src/continuity/summary.ts";
import { readIfPresent } from "../../src/system/fs/files.ts";
import { ROOT } from "../support/commands.ts";
import { dataRootOf, HOST, judged, replacement, saved, survival, UDID } from "./evidence.ts";

const fieldsOf = ({ findings }) => findings.map(({ side, field }) => `${side}.${field}`);
const DATED = { before: { capturedAt: "2027-02-01T08:59:58Z" }, after: { capturedAt: "2027-02-01T09:04:00.200Z" } };
const REBOOTED = { bootedSince: "2027-02-01T09:01:00Z" };
const DECLARED = { plannedReplacement: true };
const IPAD = { runtimeDeviceType: "iOS 18.6 / iPad mini" };
const EMULATOR = {
  platform: "android",
  udid: "emulator-5554",
  coreSimulatorDataRoot: "/avd/one",
  dataFingerprint: "a",
};

test.each([
  ["an untouched device", survival(), "same-device-continuity", []],
  ["dated captures around the window", survival(DATED), "same-device-continuity", []],
  [
    "a capture in the very second that `date` gave as the start",
    survival({ before: { capturedAt: "2027-02-01T09:00:00.700Z" } }),
    "same-device-continuity",
    [],
  ],
  ["a declared replacement", replacement(), "controlled-replacement", []],
  [
    "an erase in place, declared",
    survival({
      before: { dataFingerprint: "a" },
      after: { dataFingerprint: "b", ...REBOOTED },
      deploy: { plannedReplacement: true },
    }),
    "controlled-replacement",
    [],
  ],
  ["a reboot", survival({ after: REBOOTED }), "boot-recovery", ["after.bootedSince"]],
  [
    "a reboot inside an emulator",
    survival({ before: { bootId: "a" }, after: { bootId: "b" } }),
    "boot-recovery",
    ["both.bootId"],
  ],
  [
    "a shutdown",
    survival({ after: { lifecycleState: "Shutting Down", responsive: false } }),
    "shutdown",
    ["after.lifecycleState", "after.responsive"],
  ],
  [
    "lost reporting, which does not hide a reboot",
    survival({ after: { reportingStatus: "lost", ...REBOOTED } }),
    "reporting-delay",
    ["after.reportingStatus", "after.bootedSince"],
  ],
  [
    "an erase in place",
    survival({ before: { dataFingerprint: "a" }, after: { dataFingerprint: "b", ...REBOOTED } }),
    "orphaned-or-erased-state",
    ["both.dataFingerprint", "after.bootedSince"],
  ],
  [
    "a busy device replaced",
    replacement({ before: { activeWork: true } }),
    "orphaned-or-erased-state",
    ["before.activeWork"],
  ],
  ["a silent device", survival({ after: { responsive: false } }), "failed-probe", ["after.responsive"]],
  [
    "gaps on both sides",
    survival({ before: { hostIdentity: " " }, after: { processIds: { daemon: 5, runner: 5 } } }),
    "incomplete-evidence",
    ["before.hostIdentity", "after.processIds.runner", "after.processIds.coreSimulatorService"],
  ],
  [
    "a replacement with no boot time before",
    replacement({ before: { bootedSince: undefined } }),
    "incomplete-evidence",
    ["before.bootedSince"],
  ],
  [
    "a fingerprint on one side only",
    survival({ before: { dataFingerprint: "a" } }),
    "incomplete-evidence",
    ["after.dataFingerprint"],
  ],
  [
    "a pair from before the deploy",
    survival({ ...DATED, deploy: { startedAt: "2027-03-01T09:00:00Z", completedAt: "2027-03-01T09:04:00Z" } }),
    "incomplete-evidence",
    ["after.capturedAt"],
  ],
  [
    "a capture time that is a number",
    survival({ after: { capturedAt: 1801472640 } }),
    "incomplete-evidence",
    ["after.capturedAt"],
  ],
  [
    "a replacement that never happened",
    survival({ deploy: { plannedReplacement: true } }),
    "incomplete-evidence",
    ["deploy.plannedReplacement"],
  ],
  [
    "a replacement declared in quotes",
    replacement({ deploy: { plannedReplacement: "true" } }),
    "orphaned-or-erased-state",
    ["both.udid", "both.coreSimulatorDataRoot", "after.bootedSince", "deploy.plannedReplacement"],
  ],
  ["one file twice", survival({ after: survival().before }), "incomplete-evidence", ["both.snapshot"]],
  [
    "one snapshot twice, with its time spelled another way",
    survival({ after: { ...survival().before, bootedSince: "2027-02-01T07:15:00.000+01:00" } }),
    "incomplete-evidence",
    ["both.snapshot"],
  ],
  [
    "two dated captures around a deploy that restarted nothing",
    survival({ before: DATED.before, after: { ...survival().before, ...DATED.after } }),
    "same-device-continuity",
    [],
  ],
  ["a new model under one UDID", survival({ after: IPAD }), "incomplete-evidence", ["both.runtimeDeviceType"]],
  [
    "a new model after an erase in place",
    survival({ after: { ...IPAD, ...REBOOTED }, deploy: DECLARED }),
    "incomplete-evidence",
    ["both.runtimeDeviceType"],
  ],
  [
    "a contradiction, which does not hide a reboot",
    survival({ after: { ...IPAD, ...REBOOTED } }),
    "boot-recovery",
    ["after.bootedSince", "both.runtimeDeviceType"],
  ],
  [
    "a new platform under one UDID",
    survival({ before: { platform: "ios" }, after: { platform: "web" } }),
    "incomplete-evidence",
    ["both.platform"],
  ],
  [
    "a new UDID on the old data root",
    replacement({ after: { coreSimulatorDataRoot: dataRootOf(UDID) } }),
    "incomplete-evidence",
    ["both.coreSimulatorDataRoot"],
  ],
  [
    "a reboot that is declared as a replacement",
    survival({ before: { dataFingerprint: "a" }, after: { dataFingerprint: "a", ...REBOOTED }, deploy: DECLARED }),
    "incomplete-evidence",
    ["deploy.plannedReplacement"],
  ],
  [
    "an erase in place with no new boot",
    survival({ before: { dataFingerprint: "a" }, after: { dataFingerprint: "b" }, deploy: DECLARED }),
    "incomplete-evidence",
    ["after.bootedSince"],
  ],
  [
    "a replacement in place that booted before the old device",
    survival({ after: { bootedSince: "2027-02-01T05:00:00Z" }, deploy: DECLARED }),
    "incomplete-evidence",
    ["after.bootedSince"],
  ],
  [
    "a boot that is later than its own capture",
    replacement({ after: { ...DATED.after, bootedSince: "2027-02-01T09:04:01Z" } }),
    "incomplete-evidence",
    ["after.bootedSince"],
  ],
  [
    "another emulator that takes the old serial",
    survival({
      before: EMULATOR,
      after: { ...EMULATOR, ...REBOOTED, coreSimulatorDataRoot: "/avd/two", runtimeDeviceType: "android 16 / Pixel 9" },
      deploy: DECLARED,
    }),
    "controlled-replacement",
    [],
  ],
  [
    "a wiped emulator that comes back on another serial",
    survival({
      before: EMULATOR,
      after: { ...EMULATOR, ...REBOOTED, udid: "emulator-5556", dataFingerprint: "b" },
      deploy: DECLARED,
    }),
    "controlled-replacement",
    [],
  ],
  [
    "a new service under an old boot",
    survival({ after: { processIds: { daemon: 1, runner: 2, coreSimulatorService: 3 } } }),
    "same-device-continuity",
    ["both.processIds.coreSimulatorService"],
  ],
])("%s", (_name, files, verdict, fields) => {
  const { result } = judged(files);
  expect([result.verdict, fieldsOf(result)]).toEqual([verdict, fields]);
  expect(result.recommendedState).toBe(
    ["same-device-continuity", "controlled-replacement"].includes(verdict) ? "available" : "maintenance",
  );
});

test.each([
  ["2027-02-01T06:15:00", "no time zone"],
  ["2027-02-01 06:15:00Z", "capital T"],
  ["2027-02-01T06:15Z", "no seconds"],
  ["2027-02-29T06:15:00Z", "no such day"],
  ["2027-02-01T24:00:00Z", "out of range"],
])("the time %s is explained", (bootedSince, cause) => {
  expect(judged(survival({ after: { bootedSince } })).result.reasons[0]).toMatch(
    new RegExp(`^after.bootedSince .*${cause}`),
  );
});

test.each([
  [{}, true],
  [{ activeWork: true }, false],
  [{ responsive: false }, false],
  [{ reportingStatus: "lost" }, false],
  [{ processIds: {} }, false],
  [{ bootedSince: undefined }, false],
])("a healthy snapshot with %o is a sound baseline: %s", (changes, isSound) => {
  expect(isSoundBaseline({ ...survival(DATED).before, ...changes })).toBe(isSound);
});

test("`apply` changes no device for a slip in the files, unless they also show a fault of the device", () => {
  const subject = (files) => () => subjectOf(files, judged(files).result);
  const twice = (snapshot) => survival({ before: snapshot, after: { ...survival().before, ...snapshot } });
  expect(subject(twice(DATED.before))).toThrow("not two captures");
  expect(subject(survival({ deploy: DECLARED }))).toThrow("nothing was replaced");
  expect([subject(twice({ responsive: false }))(), subject(survival({ after: IPAD }))()]).toEqual([UDID, UDID]);
});

test("spoiling any required evidence never leaves a proven verdict", async () => {
  const notText = fc.constantFrom(undefined, null, "", " \t", 7, true, [], {});
  const badTime = fc.oneof(notText, fc.string(), fc.constantFrom("2027-02-30T06:15:00Z", "2027-02-01T06:15:00"));
  const sides = fc.constantFrom("before", "after");
  const texts = [
    "udid",
    "runtimeDeviceType",
    "hostIdentity",
    "automobileVersion",
    "workerIncarnation",
    "processSupervisor",
    "coreSimulatorDataRoot",
  ];
  const pids = fc.tuple(
    fc.constantFrom("daemon", "runner", "coreSimulatorService"),
    fc.constantFrom(undefined, 0, -4, 1.5, "12", null),
  );
  const spoiler = fc.oneof(
    fc.tuple(sides, fc.constantFrom(...texts, "processIds", "lifecycleState", "reportingStatus"), notText),
    fc.tuple(
      sides,
      fc.constant("processIds"),
      pids.map(([role, pid]) => ({ daemon: 1, runner: 2, coreSimulatorService: 3, [role]: pid })),
    ),
    fc.tuple(sides, fc.constant("bootedSince"), badTime),
    fc.tuple(sides, fc.constant("responsive"), fc.constant(false)),
    fc.tuple(sides, fc.constant("lifecycleState"), fc.constantFrom("shutdown", "booting", "shutting-down", "Creating")),
    fc.tuple(fc.constant("deploy"), fc.constantFrom("startedAt", "completedAt"), badTime),
  );
  const property = fc.property(
    fc.constantFrom(survival, replacement),
    fc.array(spoiler, { minLength: 1, maxLength: 3 }),
    (make, spoilers) => {
      const files = make();
      for (const [side, field, value] of spoilers) files[side][field] = value;
      expect(judged(files).result).toMatchObject({ proven: false, recommendedState: "maintenance" });
    },
  );
  await fc.assert(property, { seed: 7, numRuns: 1000 });
});

describe("redaction", () => {
  test("tokens are equal within a record and in no other, and what is missing stays missing", () => {
    const files = survival({ after: { workerIncarnation: undefined } });
    const [{ before, after }, other] = [judged(files), judged(files)];

    expect(before).toMatchObject({
      udid: expect.stringMatching(/^sim:[0-9a-f]{12}$/),
      runtimeDeviceType: "iOS 26.4 / iPhone 16",
      automobileVersion: "3.1.0",
    });
    expect([after.udid, after.processIds.coreSimulatorService, after.workerIncarnation]).toEqual([
      before.udid,
      before.processIds.coreSimulatorService,
      undefined,
    ]);
    expect(after.processIds.daemon).not.toBe(before.processIds.daemon);
    expect(other.before.udid).not.toBe(before.udid);
  });

  test("no secret survives in any field, whatever text surrounds it", async () => {
    const secrets = [
      HOST,
      "LARCH-STUDIO-7",
      UDID,
      UDID.toLowerCase(),
      dataRootOf(UDID),
      "/home/somebody/bin",
      "52810",
      hostname(),
      "other-mac.local",
      "ci7.acme.co.uk",
      "fe80::1c2:9ff:fe4a:77b1",
      "~somebody/agents",
      UDID.replaceAll("-", ""),
    ];
    const fields = [
      "processSupervisor",
      "automobileVersion",
      "runtimeDeviceType",
      "bootedSince",
      "capturedAt",
      "platform",
      "lifecycleState",
      "role",
      "startedAt",
    ];
    const around = fc.constantFrom("", " ", "on ", "(", ")", "=", "@", "launchd:", "'", "\n");
    const property = fc.property(
      fc.constantFrom(...secrets),
      fc.constantFrom(...fields),
      around,
      around,
      (secret, field, lead, tail) => {
        const text = lead + secret + tail;
        const after =
          field === "role" ? { processIds: { ...survival().after.processIds, [text]: 77 } } : { [field]: text };
        const record = judged(survival({ after, deploy: field === "startedAt" ? { startedAt: text } : {} }));
        const shown = `${JSON.stringify(record)} ${describeResult(record.result)}`.replace(
          /\b[a-z]+:[0-9a-f]{12}\b/g,
          "",
        );
        expect(shown).not.toMatch(
          new RegExp(`\\b${RegExp.escape(secret.replace(/^\//, ""))}\\b|builder|somebody`, "i"),
        );
      },
    );
    await fc.assert(property, { seed: 7, numRuns: 1000 });
  });
});

const SAMPLES = join(ROOT, "../shared/samples/continuity-cases.json");
if (!existsSync(SAMPLES)) console.warn("Skipping the continuity samples: ../shared/samples is not there.");

describe.skipIf(!existsSync(SAMPLES))("the sample cases", () => {
  test.each(JSON.parse(readIfPresent(SAMPLES) ?? "[]"))("$name", ({ name, verdict, exit, ...files }) => {
    const judgeFiles = () => judge(readEvidence(saved(files))).result;
    if (exit === 2) return expect(judgeFiles).toThrow(expect.objectContaining({ reason: "invalid_request" }));
    const result = judgeFiles();
    expect([result.verdict, result.proven]).toEqual([verdict, exit === 0]);
    if (/^(warn|contradiction):/.test(name)) expect(result.findings).not.toEqual([]);
  });
});
