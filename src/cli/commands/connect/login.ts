import type { Command } from "commander";
import { stockClientPath } from "../../../agent-device/stock-client.ts";
import { stockEnvironment } from "../../../client/device-environment.ts";
import { fetchPinnedAuthority } from "../../../client/handshake.ts";
import { loginNameSchema } from "../../../client/logins.ts";
import { RemoteHost } from "../../../client/remote-host.ts";
import { laneSchema } from "../../../contract/api.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { parseInput } from "../../../contract/parse.ts";
import { WHAT_A_ROLE_ALLOWS } from "../../../contract/roles.ts";
import { proxyFor } from "../../../system/net/proxy.ts";
import { findOnPath } from "../../../system/process/exec.ts";
import { addCommand, type Context } from "../../context.ts";
import { invitationFrom } from "../../options/invitation.ts";
import { exportsOf, lines } from "../../output/output.ts";

async function login(context: Context, pasted: string | undefined, options: { name?: string }): Promise<undefined> {
  const { url, token, caFingerprint, proxyCa, host } = await invitationFrom(pasted, "simhost tokens create");
  if (host !== undefined) {
    const hint = "Give it to `simhost join` on the machine that is to join.";
    throw new SimhostError("invalid_request", `This invitation is for the host ${host}, and not for a user.`, hint);
  }
  const byAddress = new URL(url).host.replace(/[^\w.]+/g, "-").replace(/^-/, "");
  const name = parseInput(loginNameSchema, options.name ?? context.hostName ?? byAddress, "login name");
  const proxy = proxyFor(url);
  const ca = caFingerprint ? await fetchPinnedAuthority({ url, proxy }, caFingerprint) : proxyCa;
  const { userId, role, expiresAt } = await new RemoteHost({ url, token, ca, proxy }).me();
  context.logins.save(name, url, token, ca);
  const readable = [
    `Logged in to ${url} as ${userId}. This login is named ${name}.`,
    role && `Its token ${WHAT_A_ROLE_ALLOWS[role]}.`,
    expiresAt && `It expires at ${expiresAt}.`,
  ];
  context.out.result({ name, url, userId, role, expiresAt }, lines(readable, " "));
}

async function logout({ logins, hostName, out }: Context, named: string | undefined): Promise<undefined> {
  const name = named ?? hostName ?? logins.current();
  if (name === undefined) throw new SimhostError("not_found", "You are not logged in to any host.");
  logins.remove(name);
  out.result({ name }, `Removed the login ${name} from this machine.`);
}

async function env(context: Context, options: { session?: string }): Promise<undefined> {
  const session = parseInput(laneSchema.optional(), options.session, "session name");
  const variables = await stockEnvironment(context.home, await context.httpsLogin(), session);
  // A shell that has no agent-device on its PATH gets the one that comes with simhost.
  const client = findOnPath("agent-device") ? {} : stockClientPath(process.env.PATH);
  context.out.result(variables, exportsOf({ ...variables, ...client }));
}

export function addLoginCommands(program: Command): void {
  addCommand(program, "login", login)
    .description("log in to a host with an invitation from the host's owner")
    .argument("[invitation]", "omit it to be prompted, which keeps it out of your shell's history")
    .option("--name <name>", "a name for this login, to use with --host (default: the host's address)");
  addCommand(program, "logout", logout)
    .description("remove a saved login")
    .argument("[name]", "the login's name (default: the current login)");
  addCommand(program, "env", env)
    .description("print the shell variables that connect agent-device to the host")
    .option("--session <name>", "also set the agent-device session, which is the name of the lane to use");
}
