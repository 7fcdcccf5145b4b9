/** The steps that gather evidence around a deploy or a replacement, and act on the verdict. */

import { isSoundBaseline } from "../../continuity/classify.ts";
import { judge } from "../../continuity/judge.ts";
import { describeVerdict } from "../../continuity/summary.ts";
import { isWithheldIdle } from "../../contract/allocator-records.ts";
import type { Capture, Snapshot } from "../../contract/continuity.ts";
import { hasReason, SimhostError } from "../../contract/errors.ts";
import { isSeatSimulator } from "../../contract/lease-kind.ts";
import type { Deploy } from "../../contract/operations.ts";
import type { Home } from "../../home/paths.ts";
import type { Services } from "../processes/services.ts";
import { asSupervisor, type DeployStep } from "./steps.ts";

const CAPTURE_MS = 240_000;
const POLL_MS = 250;

function now(): string {
  return new Date().toISOString();
}

/** All that can be said of a device that the allocator no longer has. */
const NO_EVIDENCE: Snapshot = {
  processIds: {},
  lifecycleState: "unknown",
  responsive: false,
  reportingStatus: "unknown",
  activeWork: false,
};

function summary(evidence: NonNullable<Deploy["evidence"]>): string | undefined {
  const counts = Object.entries(Object.groupBy(evidence, ({ result }) => result.verdict));
  return counts.map(([verdict, records]) => `${records.length} ${verdict}`).join(", ") || undefined;
}

type Uses = { home: Home; services: Pick<Services, "allocator" | "daemon">; signal: AbortSignal };

export function continuitySteps({ home, services: { allocator, daemon }, signal }: Uses): Record<string, DeployStep> {
  const patiently = { timeoutMs: CAPTURE_MS, signal };
  const capture = (only: string[]): Promise<Capture[]> => daemon.call("capture", { only }, patiently);
  const reinstate = (deviceId: string, evidenceFrom = ""): Promise<unknown> =>
    allocator.call("reinstate", { deviceId, evidenceFrom: Date.parse(evidenceFrom) }).catch((error: unknown) => {
      // The owner has taken the device out of the pool meanwhile, and that decision stands.
      if (!hasReason(error, "stale_evidence")) throw error;
    });
  const steps: Record<string, DeployStep> = {
    "capture-before": async () => {
      const { leases, devices } = await daemon.call("status", asSupervisor(home));
      const deviceIds = devices
        .filter(({ leaseId }) =>
          leases.some(({ id, state, seat }) => id === leaseId && state === "active" && !isSeatSimulator({ seat })),
        )
        .map(({ name }) => name);
      await allocator.call("holdDevices", { deviceIds });
      // Restart the engines that had already died, so that the deploy is not blamed for them.
      await daemon.call("refreshEngines", {}, patiently);
      const captures = await capture(deviceIds);
      return { changes: { baseline: { captures, startedAt: now() } }, note: `Devices: ${captures.length}.` };
    },

    judge: async ({ baseline, replacement, kind }) => {
      if (!baseline) return {};
      const deploy = { startedAt: baseline.startedAt, completedAt: now(), plannedReplacement: kind === "replacement" };
      const names = baseline.captures.map(({ name }) => replacement ?? name);
      // If the capture fails twice, the devices count as not proven. The host must reopen all the same.
      const later = await capture(names)
        .catch(() => capture(names))
        .catch(() => []);
      signal.throwIfAborted();
      const evidence = baseline.captures.map(({ leaseId, snapshot: before }, index) => {
        const after = later.find(({ name }) => name === names[index])?.snapshot ?? NO_EVIDENCE;
        return { leaseId, ...judge({ before, after, deploy }) };
      });
      return { changes: { evidence }, note: summary(evidence) };
    },

    // This is a separate step, so that after a crash the stored verdicts are applied again, and nothing is judged twice.
    enforce: async ({ baseline, replacement, evidence = [] }) => {
      for (const [index, { name }] of (baseline?.captures ?? []).entries()) {
        const { result, before, deploy } = evidence[index] ?? {};
        const deviceId = replacement ?? name;
        if (result && !result.proven) await allocator.call("withhold", { deviceId, reason: describeVerdict(result) });
        else await reinstate(deviceId, replacement ? deploy?.completedAt : before?.capturedAt);
      }
      // Only the redacted evidence is kept.
      return { changes: { baseline: undefined } };
    },

    "take-idle": async ({ source: deviceId }) => {
      await allocator.call("withholdIdle", { deviceId });
      const first = await capture([deviceId]);
      const captures = first.every(({ snapshot }) => isSoundBaseline(snapshot)) ? first : await capture([deviceId]);
      const [before] = captures;
      if (before?.snapshot.activeWork)
        throw new SimhostError("device_busy", `${deviceId} cannot be replaced: its lease is still being torn down.`);
      if (before && isSoundBaseline(before.snapshot)) return { changes: { baseline: { captures, startedAt: now() } } };
      await allocator.call("retryQuarantined", { deviceId });
      const message = `${deviceId} is not healthy, so a replacement could not be checked against it. The host is removing it instead, which frees its slot.`;
      throw new SimhostError("device_unhealthy", message);
    },

    replace: async ({ source: deviceId }) => {
      const successor = await allocator.call("replace", { deviceId });
      if (!successor.withheld) {
        const message = `${deviceId} was removed, and the new device did not start. ${successor.problem ?? ""}`;
        throw new SimhostError("provisioning_failed", message.trim(), "The slot is free for the next lease.");
      }
      return isWithheldIdle(successor)
        ? { changes: { replacement: successor.id, outcome: "replaced" } }
        : { againInMs: POLL_MS };
    },
  };
  return steps;
}
