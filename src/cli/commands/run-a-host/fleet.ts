import type { Command } from "commander";
import { fetchPinnedAuthority } from "../../../client/handshake.ts";
import { hasReason, SimhostError } from "../../../contract/errors.ts";
import type { FrontendProtocol } from "../../../contract/frontend-protocol.ts";
import type { Caller } from "../../../contract/protocol.ts";
import { readMembership } from "../../../home/membership.ts";
import { startDetached } from "../../../supervisor/launch/launch.ts";
import { proxyFor } from "../../../system/net/proxy.ts";
import { addCommand, type Context } from "../../context.ts";
import { invitationFrom } from "../../options/invitation.ts";
import { lines } from "../../output/output.ts";

const INVITE = "simhost gateway hosts invite";
const PATIENT = { timeoutMs: 120_000 };

/** The front end keeps the link, so a host that is not running is started. */
async function runningFrontend(context: Context): Promise<Caller<FrontendProtocol>> {
  return context.frontend().catch(async (error: unknown) => {
    if (!hasReason(error, "host_not_running")) throw error;
    context.out.progress("Starting the host...");
    await startDetached(context.ownerHome(), undefined, context.out);
    return context.frontend();
  });
}

/** For an error of the connection, whose own words are those for a user and a host. */
function aboutGateway(url: string, error: unknown): unknown {
  if (hasReason(error, "untrusted_host")) {
    const message = `The certificate of ${url} is not the one that the invitation names, so the invitation was not sent.`;
    return new SimhostError(error.reason, message, `Run \`${INVITE} NAME\` on the gateway's machine for a new one.`);
  }
  if (!hasReason(error, "host_unreachable", "connection_lost") || proxyFor(url)) return error;
  const hint = "Check that the gateway is running, and that this machine can reach that address.";
  return new SimhostError("gateway_unreachable", error.message.replace("simhost host", "simhost gateway"), hint);
}

async function join(context: Context, pasted: string | undefined): Promise<undefined> {
  context.ownerHome();
  const { url, token, caFingerprint, proxyCa, host: name } = await invitationFrom(pasted, INVITE);
  if (name === undefined) {
    const hint = `Give it to \`simhost login\`. A host's invitation comes from \`${INVITE} NAME\`.`;
    throw new SimhostError("invalid_request", "This invitation is for a user, and not for a host.", hint);
  }
  const ca = caFingerprint
    ? await fetchPinnedAuthority({ url, proxy: proxyFor(url) }, caFingerprint).catch((error: unknown) =>
        Promise.reject(aboutGateway(url, error)),
      )
    : proxyCa;
  const frontend = await runningFrontend(context);
  await frontend.call("fleet", {}).catch((error: unknown) => {
    if (!hasReason(error, "not_found")) throw error;
    const hint = "Update it with `simhost update --to PACKAGE`, and run the same `simhost join` again.";
    throw new SimhostError("version_skew", "The running host's release is too old to join a fleet.", hint);
  });
  const standing = await frontend.call("joinFleet", { url, ca, name, token }, PATIENT);
  context.out.result(standing, `This host is ${standing.name} in the fleet at ${url}, and is linked.`);
}

async function leave(context: Context): Promise<undefined> {
  const { left, untold } = readMembership(context.ownerHome())
    ? await (await context.frontend()).call("leaveFleet", {}, PATIENT)
    : { left: null };
  if (!left) return void context.out.result({ left: false }, "This host is in no fleet.");
  const { name, url } = left;
  const warning =
    untold &&
    `The gateway was not told. ${untold.message} On its machine, run \`simhost gateway hosts remove ${name}\`.`;
  context.out.result(
    { left: true, name, url, warnings: warning ? [warning] : [] },
    lines([`This host has left the fleet at ${url}, whose leases on it have ended.`, warning]),
  );
}

export function addFleetCommands(program: Command): void {
  addCommand(program, "join", join)
    .description("add this host to a gateway's fleet, starting the host if it is not running")
    .argument("[invitation]", "from `simhost gateway hosts invite`; omit it to be prompted");
  addCommand(program, "leave", leave).description(
    "take this host out of its fleet, which ends the fleet's leases on it",
  );
}
