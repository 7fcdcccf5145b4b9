import type { ContinuityResult } from "../contract/continuity.ts";
import { describeFinding } from "./classify.ts";

export function describeVerdict({ verdict, reasons }: ContinuityResult): string {
  return `${verdict}: ${reasons.join(" ")}`;
}

export function describeResult({ verdict, proven, recommendedState, reasons, findings }: ContinuityResult): string {
  const listed = findings.map(
    (finding) => `  ${(finding.verdict ?? "warning").padEnd(24)}  ${describeFinding(finding)}`,
  );
  return [
    `verdict: ${verdict}`,
    `proven: ${proven}`,
    `recommended state: ${recommendedState}`,
    ...reasons,
    ...(listed.length > 0 ? ["findings:", ...listed] : []),
  ].join("\n");
}
