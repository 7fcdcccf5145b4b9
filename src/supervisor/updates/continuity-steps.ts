/** The steps that gather evidence around a deploy or a replacement, and act on the verdict. */
import { judge } from "../../continuity/judge.ts";
import { describeVerdict } from "../../continuity/summary.ts";
import type { Capture, EvidenceRecord, Snapshot } from "../../contract/continuity.ts";
import { hasReason, SimhostError } from "../../contract/errors.ts";
import type { Deploy } from "../../contract/operations.ts";
import type { Parts } from "../parts.ts";
import type { DeployStep } from "./steps.ts";
import { asSupervisor } from "./steps.ts";

const CAPTURE = { timeoutMs: 240_000 };
const POLL_MS = 250;

function now(): string {
  return new Date().toISOString();
}

function capture({ services, signal }: Parts, only: string[]): Promise<Capture[]> {
  return services.daemon.call("capture", { only }, { ...CAPTURE, signal });
}

/** All that can be said of a device that the allocator no longer has. */
const NO_EVIDENCE: Snapshot = {
  processIds: {},
  lifecycleState: "unknown",
  responsive: false,
  reportingStatus: "unknown",
  activeWork: false,
};

async function enforce(
  { services: { allocator } }: Parts,
  deviceId: string,
  { result }: EvidenceRecord,
  evidenceFrom: number,
): Promise<void> {
  if (!result.proven) return void (await allocator.call("withhold", { deviceId, reason: describeVerdict(result) }));
  await allocator.call("reinstate", { deviceId, evidenceFrom }).catch((error: unknown) => {
    // An earlier try of this step found the device wanting, and that stands.
    if (!hasReason(error, "stale_evidence")) throw error;
  });
}

function summary(evidence: NonNullable<Deploy["evidence"]>): string | undefined {
  const counts = Object.entries(Object.groupBy(evidence, ({ result }) => result.verdict));
  return counts.map(([verdict, records]) => `${records.length} ${verdict}`).join(", ") || undefined;
}

export function continuitySteps(parts: Parts): Record<string, DeployStep> {
  const { allocator, daemon } = parts.services;
  const steps: Record<string, DeployStep> = {
    "capture-before": async () => {
      const { leases, devices } = await daemon.call("status", asSupervisor(parts));
      const deviceIds = devices
        .filter(({ leaseId }) => leases.some(({ id, state }) => id === leaseId && state === "active"))
        .map(({ name }) => name);
      await allocator.call("holdDevices", { deviceIds });
      // An engine that had died earlier is no fault of this deploy.
      await daemon.call("refreshEngines", {}, { ...CAPTURE, signal: parts.signal });
      const captures = await capture(parts, deviceIds);
      return { changes: { baseline: { captures, startedAt: now() } }, note: `Devices: ${captures.length}.` };
    },

    judge: async ({ baseline, replacement, kind }) => {
      if (!baseline) return {};
      const deploy = { startedAt: baseline.startedAt, completedAt: now(), plannedReplacement: kind === "replacement" };
      const later = await capture(
        parts,
        baseline.captures.map(({ name }) => replacement ?? name),
      );
      const evidence: NonNullable<Deploy["evidence"]> = [];
      for (const { name, leaseId, snapshot: before } of baseline.captures) {
        const deviceId = replacement ?? name;
        const record = judge({
          before,
          after: later.find((one) => one.name === deviceId)?.snapshot ?? NO_EVIDENCE,
          deploy,
        });
        await enforce(
          parts,
          deviceId,
          record,
          Date.parse(replacement ? deploy.completedAt : (before.capturedAt ?? "")),
        );
        evidence.push({ leaseId, ...record });
      }
      // Only the redacted evidence is kept.
      return { changes: { baseline: undefined, evidence }, note: summary(evidence) };
    },

    "take-idle": async ({ source: deviceId }) => {
      await allocator.call("withholdIdle", { deviceId });
      const captures = await capture(parts, [deviceId]);
      const [before] = captures;
      if (before?.snapshot.activeWork)
        throw new SimhostError("device_busy", `${deviceId} cannot be replaced: its lease is still being torn down.`);
      if (before?.snapshot.responsive) return { changes: { baseline: { captures, startedAt: now() } } };
      await allocator.call("retryQuarantined", { deviceId });
      throw new SimhostError(
        "device_unhealthy",
        `${deviceId} does not answer, so no replacement of it could be proven. It is being removed, which frees its slot.`,
      );
    },

    replace: async ({ source: deviceId }) => {
      const { id, state, problem } = await allocator.call("replace", { deviceId });
      if (!["quarantined", "removing", "removed"].includes(state)) return { againInMs: POLL_MS };
      return { changes: { replacement: id, outcome: "replaced" }, note: state === "quarantined" ? undefined : problem };
    },
  };
  return steps;
}
