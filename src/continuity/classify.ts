/** A pure judgement of whether a device came through a deploy. Every check runs; the first failure is the verdict. */

import { isDeepStrictEqual } from "node:util";
import type { ContinuityResult, Finding, Snapshot, Verdict } from "../contract/continuity.ts";
import type { Evidence } from "./evidence.ts";
import { instantOf, parseTimestamp } from "./timestamps.ts";

const REQUIRED_TEXT = [
  "udid",
  "runtimeDeviceType",
  "hostIdentity",
  "automobileVersion",
  "workerIncarnation",
  "processSupervisor",
  "coreSimulatorDataRoot",
] as const;
export const REQUIRED_ROLES = ["daemon", "runner", "coreSimulatorService"];
const SIDES = ["before", "after"] as const;
const INCOMPLETE = "incomplete-evidence";
const ORPHANED = "orphaned-or-erased-state";

const PROOFS = {
  "same-device-continuity": "The same device, with the same data, stayed booted and responsive, and is reporting.",
  "controlled-replacement":
    "An idle, healthy device was replaced as declared, and the new one is booted, responsive and reporting.",
} as const;

type Check = (evidence: Evidence) => Generator<Finding>;

function finding(side: Finding["side"], field: string, verdict: Verdict | undefined, message: string): Finding {
  return { side, field, verdict, message };
}

/** Only where both sides have a value: a missing one is a finding of its own. */
function differs({ before, after }: Evidence, field: keyof Snapshot): boolean {
  return before[field] !== undefined && after[field] !== undefined && before[field] !== after[field];
}

function* validTime(side: Finding["side"], field: string, text: string | undefined): Generator<Finding> {
  const parsed = text === undefined ? undefined : parseTimestamp(text);
  if (!parsed) yield finding(side, field, INCOMPLETE, "is missing");
  else if ("problem" in parsed) yield finding(side, field, INCOMPLETE, `is not a timestamp: ${parsed.problem}`);
}

function* requiredFields(evidence: Evidence): Generator<Finding> {
  for (const side of SIDES) {
    const { processIds, reportingStatus, ...snapshot } = evidence[side];
    for (const field of REQUIRED_TEXT)
      if (snapshot[field] === undefined) yield finding(side, field, INCOMPLETE, "is missing, empty or not text");
    const seen = new Set<number>();
    for (const role of REQUIRED_ROLES) {
      const pid = processIds[role] ?? 0;
      if (!Number.isInteger(pid) || pid < 1)
        yield finding(
          side,
          `processIds.${role}`,
          INCOMPLETE,
          "is missing, or is not a positive whole number without quotes",
        );
      else if (seen.has(pid))
        yield finding(side, `processIds.${role}`, INCOMPLETE, "is the same process as another role's");
      seen.add(pid);
    }
    if (reportingStatus === "unknown")
      yield finding(side, "reportingStatus", INCOMPLETE, "is none of reporting, delayed and lost");
  }
}

function* window({ deploy: { startedAt, completedAt } }: Evidence): Generator<Finding> {
  yield* validTime("deploy", "startedAt", startedAt);
  yield* validTime("deploy", "completedAt", completedAt);
  if (Number(instantOf(completedAt)) < Number(instantOf(startedAt)))
    yield finding("deploy", "completedAt", INCOMPLETE, "is before startedAt");
}

function* identity(evidence: Evidence): Generator<Finding> {
  const { before, after, deploy } = evidence;
  if (deploy.plannedReplacement && before.activeWork)
    yield finding("before", "activeWork", ORPHANED, "is true, and replacing a busy device destroys its work");
  if (differs(evidence, "hostIdentity"))
    yield finding("both", "hostIdentity", ORPHANED, "differs, so the snapshots are from two hosts");
  if (deploy.plannedReplacement) return;

  const undeclared = "changed, and no replacement was declared";
  if (differs(evidence, "udid")) yield finding("both", "udid", ORPHANED, undeclared);
  if (differs(evidence, "coreSimulatorDataRoot")) {
    const usesTilde = before.coreSimulatorDataRoot?.startsWith("~") !== after.coreSimulatorDataRoot?.startsWith("~");
    const advice = usesTilde ? " (one side starts with ~, which could be anyone's home: write both in full)" : "";
    yield finding("both", "coreSimulatorDataRoot", ORPHANED, undeclared + advice);
  }
  // An erase also reboots, and `boot-recovery` would say that the data is safe.
  if (differs(evidence, "dataFingerprint"))
    yield finding("both", "dataFingerprint", ORPHANED, "changed, so the data was erased or swapped");
}

function* healthAfter({ after }: Evidence): Generator<Finding> {
  const { lifecycleState, responsive, bootedSince, reportingStatus } = after;
  if (lifecycleState === "unknown")
    yield finding("after", "lifecycleState", "failed-probe", "is none of booted, shutdown, booting and shutting-down");
  else if (lifecycleState !== "booted") yield finding("after", "lifecycleState", "shutdown", `is ${lifecycleState}`);
  if (!responsive) yield finding("after", "responsive", "failed-probe", "is false");
  yield* validTime("after", "bootedSince", bootedSince);
  if (["delayed", "lost"].includes(reportingStatus))
    yield finding("after", "reportingStatus", "reporting-delay", `is ${reportingStatus}`);
}

/** A replacement needs it too. */
function* healthBefore({ before: { lifecycleState, responsive, bootedSince } }: Evidence): Generator<Finding> {
  const why = "so there is no healthy baseline";
  if (lifecycleState !== "booted")
    yield finding("before", "lifecycleState", INCOMPLETE, `is ${lifecycleState}, ${why}`);
  if (!responsive) yield finding("before", "responsive", INCOMPLETE, `is false, ${why}`);
  yield* validTime("before", "bootedSince", bootedSince);
}

function* bootSession(evidence: Evidence): Generator<Finding> {
  const { before, after, deploy } = evidence;
  if (deploy.plannedReplacement) return;
  const [earlier, later, startedAt] = [before.bootedSince, after.bootedSince, deploy.startedAt].map((text) =>
    Number(instantOf(text)),
  );
  const order = Number(later) - Number(earlier);
  if (order < 0) yield finding("after", "bootedSince", INCOMPLETE, "is earlier than before's, which cannot be");
  if (order > 0)
    yield finding("after", "bootedSince", "boot-recovery", "is later than before's, so the device rebooted");
  if (order === 0 && Number(later) >= Number(startedAt))
    yield finding("both", "bootedSince", "boot-recovery", "is not before the deploy's startedAt");
  if (differs(evidence, "bootId"))
    yield finding("both", "bootId", "boot-recovery", "changed, so the system in the device restarted");
}

function* optionalEvidence({ before, after, deploy, remarks = [] }: Evidence): Generator<Finding> {
  for (const field of deploy.plannedReplacement ? [] : (["dataFingerprint", "bootId"] as const)) {
    if (before[field] !== undefined && after[field] === undefined)
      yield finding("after", field, INCOMPLETE, "is missing, though before has one");
  }
  for (const [side, { capturedAt }] of [
    ["before", before],
    ["after", after],
  ] as const) {
    if (capturedAt !== undefined) yield* validTime(side, "capturedAt", capturedAt);
  }
  // In whole seconds, since that is all that `date` writes.
  const second = (text: string | undefined): number => Math.floor(Number(instantOf(text)) / 1000);
  if (second(before.capturedAt) > second(deploy.startedAt))
    yield finding("before", "capturedAt", INCOMPLETE, "is after the deploy's startedAt");
  if (second(after.capturedAt) < second(deploy.completedAt))
    yield finding("after", "capturedAt", INCOMPLETE, "is before the deploy's completedAt");
  yield* remarks;
}

function* oddities(evidence: Evidence): Generator<Finding> {
  const { before, after, deploy } = evidence;
  const warn = (field: string, message: string): Finding => finding("both", field, undefined, message);
  const isSame = (field: keyof Snapshot): boolean => before[field] !== undefined && before[field] === after[field];
  const isSameBoot = Number(instantOf(before.bootedSince)) === Number(instantOf(after.bootedSince));
  const [service, laterService] = [before, after].map(({ processIds }) => processIds.coreSimulatorService);

  if (isDeepStrictEqual(before, after))
    yield warn("snapshot", "is identical on both sides, as if one file had been given twice");
  if (deploy.plannedReplacement && isSame("udid") && isSameBoot && !differs(evidence, "dataFingerprint")) {
    yield finding(
      "deploy",
      "plannedReplacement",
      undefined,
      "is true, but the UDID and the boot time are unchanged: nothing was replaced",
    );
  }
  if (differs(evidence, "udid") && isSame("coreSimulatorDataRoot"))
    yield warn("coreSimulatorDataRoot", "is unchanged, though the UDID is new");
  if (isSame("udid") && differs(evidence, "runtimeDeviceType"))
    yield warn("runtimeDeviceType", "changed under one UDID");
  if (
    (after.platform ?? "ios") === "ios" &&
    isSame("udid") &&
    isSameBoot &&
    service &&
    laterService &&
    service !== laterService
  ) {
    yield warn(
      "processIds.coreSimulatorService",
      "changed, though the boot time did not: a restart of the service should end every boot",
    );
  }
}

/** In order of precedence. */
const CHECKS: Check[] = [
  requiredFields,
  window,
  identity,
  healthAfter,
  healthBefore,
  bootSession,
  optionalEvidence,
  oddities,
];

export function describeFinding({ side, field, message }: Finding): string {
  return `${side === "both" ? field : `${side}.${field}`} ${message}.`;
}

export function classify(evidence: Evidence): ContinuityResult {
  const findings = CHECKS.flatMap((check) => [...check(evidence)]);
  const failure = findings.find(({ verdict }) => verdict !== undefined);
  if (failure?.verdict)
    return {
      verdict: failure.verdict,
      proven: false,
      recommendedState: "maintenance",
      reasons: [describeFinding(failure)],
      findings,
    };
  const verdict = evidence.deploy.plannedReplacement ? "controlled-replacement" : "same-device-continuity";
  return { verdict, proven: true, recommendedState: "available", reasons: [PROOFS[verdict]], findings };
}
