import type { Command } from "commander";
import { hostNameSchema } from "../../../contract/fleet.ts";
import { hostQuerySchema, LISTED_HOSTS } from "../../../contract/gateway-protocol.ts";
import { parseInput } from "../../../contract/parse.ts";
import { addCommand, type Context } from "../../context.ts";
import { describeFleetHosts } from "../../output/fleet.ts";
import { lines, timeUntil } from "../../output/output.ts";

function named(typed: string): { name: string } {
  return { name: parseInput(hostNameSchema, typed, "host name") };
}

async function invite(context: Context, typed: string): Promise<undefined> {
  const asked = named(typed);
  const { invitation, expiresAt, url } = await (await context.gateway()).call("inviteHost", asked);
  const isLoopback = /^(localhost|127\.[\d.]+|\[::1\])$/.test(new URL(url).hostname);
  const readable = lines([
    `On the machine that is to be ${asked.name}, run \`simhost join\`, and paste this invitation. Keep it private:`,
    `  ${invitation}`,
    `The invitation works once, and expires in ${timeUntil(expiresAt)}.`,
    isLoopback &&
      `It names ${url}, which only this machine can reach. For another, restart the gateway with \`--listen 0.0.0.0:PORT\`.`,
  ]);
  context.out.result({ ...asked, invitation, expiresAt }, readable);
}

async function list(context: Context, options: { limit: string }): Promise<undefined> {
  const query = parseInput(hostQuerySchema, options, "option");
  const { hosts, invited, isCut } = await (await context.gateway()).call("listHosts", query);
  const notes = invited.map(({ name, expiresAt }) =>
    Date.parse(expiresAt) > Date.now()
      ? `${name} has not joined yet. Its invitation expires in ${timeUntil(expiresAt)}.`
      : `${name} has not joined, and its invitation has expired. Invite it again, or remove it.`,
  );
  const cut =
    isCut && "There are more, which a higher --limit lists. Hosts that are not online are the last to be left out.";
  context.out.result({ hosts, invited, isCut }, lines([describeFleetHosts(hosts), lines(notes), cut], "\n\n"));
}

async function drain(context: Context, typed: string): Promise<undefined> {
  const asked = named(typed);
  await (await context.gateway()).call("drainHost", { ...asked, isDraining: true });
  const readable = `${asked.name} gets no new leases, and keeps those that it has. \`simhost gateway hosts list\` counts them.`;
  context.out.result({ ...asked, isDraining: true }, readable);
}

async function resume(context: Context, typed: string): Promise<undefined> {
  const asked = named(typed);
  await (await context.gateway()).call("drainHost", { ...asked, isDraining: false });
  context.out.result({ ...asked, isDraining: false }, `${asked.name} gets new leases again.`);
}

async function remove(context: Context, typed: string): Promise<undefined> {
  const asked = named(typed);
  await (await context.gateway()).call("removeHost", asked);
  const readable = `Removed ${asked.name}. Its credential no longer works, and the fleet's leases on it have ended.`;
  context.out.result({ ...asked, removed: true }, readable);
}

export function addFleetHostCommands(gateway: Command): void {
  const hosts = gateway.command("hosts").description("add, drain and remove the fleet's hosts");
  addCommand(hosts, "invite", invite)
    .description("make the invitation with which a host joins")
    .argument("<name>", "the host's name in the fleet, such as mini-2");
  addCommand(hosts, "list", list)
    .description("list the hosts, with their state, their leases and their release")
    .option("--limit <count>", "how many to list, up to 10000", String(LISTED_HOSTS));
  addCommand(hosts, "drain", drain)
    .description("give a host no new leases, and let it finish those that it has")
    .argument("<name>", "the host's name");
  addCommand(hosts, "resume", resume).description("undo a drain").argument("<name>", "the host's name");
  addCommand(hosts, "remove", remove)
    .description("take a host out of the fleet, which ends the fleet's leases on it")
    .argument("<name>", "the host's name");
}
