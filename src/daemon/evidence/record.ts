/** Turns what was found on a device into what teammates may read. Every text passes through here. */

import {
  type Evidence,
  type EvidenceStep,
  type Findings,
  isErrorLine,
  isFailedRequest,
  EVIDENCE_LIMITS as LIMITS,
  newest,
  type ScreenNode,
} from "../../contract/evidence.ts";
import { HIDDEN, scrubber } from "../../system/scrub.ts";

const FIELD = /textbox|searchbox|spinbutton|text-?field|search-?field|secure|edit-?text|autocomplete/i;

type Account = { title: string; message?: string; steps: EvidenceStep[]; typed: Iterable<string> };
type Told = Omit<Evidence, "time" | "leaseId" | "platform" | "device" | "screenId">;

/** What a field holds is never shown. Android gives that as the field's label too. */
function describeNode(node: ScreenNode, isWeb: boolean): string {
  const { type, role = type ?? "node", label, value, enabled, editable, password } = node;
  const isField = editable || password || FIELD.test(`${type} ${role}`);
  const name = isField && !isWeb && (value === undefined || value === label) ? label && HIDDEN : label;
  const content = value === label ? undefined : value && (isField ? HIDDEN : value);
  const texts = [name, content].filter(Boolean).map((text) => (text === HIDDEN ? text : `"${text}"`));
  return [role === "StaticText" ? "text" : role, ...texts, ...(enabled === false ? ["(disabled)"] : [])].join(" ");
}

export function tell({ title, message, steps, typed }: Account, findings: Findings, isWeb: boolean): Told {
  const scrub = scrubber([...typed, ...(findings.secrets ?? [])]);
  const missing = [...(findings.missing ?? [])];
  const safe = (text: string, maxLength: number = LIMITS.lineLength): string => {
    const scrubbed = scrub(text.slice(0, 2 * maxLength));
    return scrubbed.length > maxLength ? `${scrubbed.slice(0, maxLength).toWellFormed()}…` : scrubbed;
  };
  const noteCut = <T>(what: string, all: T[], kept: T[]): T[] => {
    if (kept.length < all.length) missing.push(`Only ${kept.length} of the ${what} are kept.`);
    return kept;
  };

  const { url, nodes, log, requests, crashes } = findings;
  const lastRun = steps.findLastIndex(({ outcome }) => outcome !== "not_run");
  const firstStep = Math.max(0, Math.min(lastRun + 10, steps.length) - LIMITS.steps);
  return {
    title: safe(title),
    message: message && safe(message),
    url: url && safe(url),
    steps: noteCut("steps", steps, steps.slice(firstStep, firstStep + LIMITS.steps)).map(
      ({ text, outcome, line, error }) => ({ text: safe(text), outcome, line, error: error && safe(error) }),
    ),
    snapshot:
      nodes &&
      noteCut("snapshot's lines", nodes, nodes.slice(0, LIMITS.snapshotLines)).map(
        (node) => "  ".repeat(Math.min(node.depth ?? 0, 30)) + safe(describeNode(node, isWeb), 500),
      ),
    log:
      log &&
      noteCut("log's lines", log, newest(log, LIMITS.logLines, isErrorLine)).map((line) => ({
        ...line,
        text: safe(line.text),
      })),
    requests:
      requests &&
      noteCut("requests", requests, newest(requests, LIMITS.requests, isFailedRequest)).map((request) => ({
        ...request,
        method: safe(request.method, 20),
        url: safe(request.url.replace(/[?#].*/s, ""), 500),
      })),
    crashes:
      crashes &&
      noteCut("crash reports", crashes, crashes.slice(-LIMITS.crashes)).map(({ summary, report }) => ({
        summary: safe(summary),
        report: safe(report, LIMITS.crashLength),
      })),
    missing: missing.map((sentence) => safe(sentence)),
  };
}
