import { type DaemonProtocol, daemonProtocol } from "../contract/daemon-protocol.ts";
import { SimhostError } from "../contract/errors.ts";
import type { Caller, MethodName } from "../contract/protocol.ts";
import { connectTo } from "../home/connect.ts";
import type { Capability, Home } from "../home/paths.ts";
import { NoAnswerError, type RpcClient } from "../system/rpc/client.ts";
import { hidingRestarts } from "../system/rpc/restarts.ts";

/** `acquire` and `acquireGroup` are among them because every caller names a lane or an attempt key. */
const REPEATABLE: MethodName<DaemonProtocol>[] = [
  "status",
  "metrics",
  "usage",
  "usageReport",
  "screen",
  "catalog",
  "plan",
  "events",
  "awaitOpen",
  "leases",
  "lease",
  "artifacts",
  "audit",
  "acquire",
  "acquireGroup",
  "stepAside",
  "vacate",
  "giveUp",
  "renew",
  "release",
  "forceRelease",
  "deviceAccess",
  "checkLiveView",
  "openStream",
  "keepEvidence",
  "pinArtifact",
  "addSeat",
  "planSimulator",
  "acquireSimulator",
  "touchSimulator",
  "awaitHeavyTurn",
  "revokedCredentials",
  "revokeCredential",
  "undoTransfer",
  "noteMembership",
  "timeLimits",
  "followUsage",
  "followArtifacts",
];

export function connectDaemon(home: Home, capability: Capability, connectWaitMs = 0): RpcClient<DaemonProtocol> {
  return connectTo(home, "daemon", daemonProtocol, capability, connectWaitMs);
}

/** For the calls of users, who should not notice that the daemon restarts. */
export function connectDaemonPatiently(
  home: Home,
  capability: Capability,
  requireComingBack?: () => Promise<void>,
): Caller<DaemonProtocol> {
  const daemon = hidingRestarts(connectDaemon(home, capability), REPEATABLE, requireComingBack);
  return {
    call: (method, input, options) =>
      daemon.call(method, input, options).catch((error: unknown) => {
        if (!(error instanceof NoAnswerError) || REPEATABLE.includes(method)) throw error;
        const message =
          "The host's daemon stopped before it answered, so the request may or may not have been carried out.";
        throw new SimhostError("outcome_unknown", message, "Check with `simhost status` before you repeat it.");
      }),
  };
}
