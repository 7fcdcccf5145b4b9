import type { Command } from "commander";
import { RESTART_WAIT_MS } from "../../client/local-host.ts";
import { userIdSchema } from "../../contract/api.ts";
import { parseInput } from "../../contract/parse.ts";
import { connectFrontend } from "../../frontend/client.ts";
import type { Action, Context } from "../context.ts";
import { table } from "../output.ts";

async function create(context: Context, user: string): Promise<undefined> {
  const userId = parseInput(userIdSchema, user, "user name");
  const created = await connectFrontend(await context.runningHome(), RESTART_WAIT_MS).call("createToken", { userId });
  const readable = [
    `Created credential ${created.credentialId} for ${userId}. The token is shown only this once:`,
    `  ${created.token}`,
    `Send ${userId} this invitation, to paste into \`simhost login\`. It holds the token, so keep it private:`,
    `  ${created.invitation}`,
  ];
  context.out.result(created, readable.join("\n"));
}

async function list(context: Context): Promise<undefined> {
  const tokens = await connectFrontend(await context.runningHome(), RESTART_WAIT_MS).call("listTokens", {});
  const rows = tokens.map(({ credentialId, userId, state, createdAt }) => [credentialId, userId, state, createdAt]);
  context.out.result({ tokens }, table(["CREDENTIAL", "USER", "STATE", "CREATED"], rows));
}

export function addTokenCommands(program: Command, action: Action): void {
  const tokens = program.command("tokens").description("give users access");
  tokens
    .command("create")
    .description("make a token and an invitation for a user")
    .argument("<user>")
    .action(action(create));
  tokens.command("list").description("list credentials, without their tokens").action(action(list));
}
