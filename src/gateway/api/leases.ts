import type { GroupOutcome, Outcome, Plan } from "../../contract/api.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import { done, type Handlers, type Input } from "../../contract/protocol.ts";
import { EMPTY_GROUP, rejection } from "../../contract/refusals.ts";
import { publicShape } from "../../contract/shape.ts";
import type { Placement } from "../placement/placement.ts";

/** A host takes at most 17 seconds, and the API's limit is 19. So a silent host is named, and is not just a timeout. */
const OF_A_HOST_MS = 18_000;
const LENDERS_ASKED = 4;

type Uses = Pick<Placement, "survey" | "acquisitions" | "holdings" | "attendance">;

type Answers = Pick<
  Handlers<DaemonProtocol>,
  "plan" | "acquire" | "acquireGroup" | "stepAside" | "lease" | "renew" | "release" | "cancel" | "checkLiveView"
>;

/** Users' leases, wherever they are. */
export function leaseHandlers({ survey, acquisitions, holdings, attendance }: Uses): Answers {
  const within = (signal: AbortSignal): { timeoutMs: number; signal: AbortSignal } => ({
    timeoutMs: OF_A_HOST_MS,
    signal,
  });

  async function plan(input: Input<DaemonProtocol, "plan">, signal: AbortSignal): Promise<Plan> {
    const fit = survey.fit({ shapes: [input.shape] });
    if ("refusal" in fit) return rejection(fit.refusal);
    const planned = { outcome: "planned", shape: publicShape(fit.shapes[0] ?? input.shape) } as const;
    if (input.shape.udid === undefined) return planned;
    // No catalog has a device that is lent.
    const linkedFirst = fit.hosts.toSorted((a, b) => Number(!a.link) - Number(!b.link)).slice(0, LENDERS_ASKED);
    const answers = await Promise.allSettled(
      linkedFirst.map((host) => holdings.onHost(host, (link) => link.call("plan", input, within(signal)))),
    );
    const plans = answers.flatMap((answer) => (answer.status === "fulfilled" ? answer.value : []));
    const best = plans.find(({ outcome }) => outcome === "planned") ?? plans[0];
    return best ?? Promise.reject(answers.find((answer) => answer.status === "rejected")?.reason);
  }

  const handlers: Answers = {
    plan,
    async acquire({ principal, request: { shape, ...terms } }, signal): Promise<Outcome> {
      const outcome = await acquisitions.acquire(principal, { terms, shapes: [shape], isGroup: false }, { signal });
      if (!("leases" in outcome)) return outcome;
      const {
        leases: [lease],
        ...rest
      } = outcome;
      return { ...rest, lease };
    },
    async acquireGroup({ principal, request }, signal): Promise<GroupOutcome> {
      const {
        shapes: [first, ...others],
        ...terms
      } = request;
      if (!first) return rejection(EMPTY_GROUP);
      return acquisitions.acquire(principal, { terms, shapes: [first, ...others], isGroup: true }, { signal });
    },
    stepAside: ({ principal, ticket }) => done(attendance.stepAside(principal.userId, ticket)),
    lease: ({ principal, leaseId }, signal) => holdings.lease(principal, leaseId, within(signal)),
    renew: ({ principal, leaseId, ttlMs }, signal) => holdings.renew(principal, leaseId, ttlMs, within(signal)),
    release: ({ principal, leaseId, exitCode }, signal) =>
      holdings.release(principal, leaseId, exitCode, within(signal)),
    cancel: ({ principal, lane }, signal) => holdings.cancel(principal, lane, within(signal)),
    async checkLiveView(input, signal): Promise<Record<string, never>> {
      const host = await holdings.hostOf(input.principal, input.leaseId, "read");
      return holdings.onHost(host, (link) => link.call("checkLiveView", input, within(signal)));
    },
  };
  return handlers;
}
