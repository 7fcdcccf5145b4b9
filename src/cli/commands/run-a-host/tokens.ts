import type { Command } from "commander";
import { userIdSchema } from "../../../contract/api.ts";
import { SimhostError } from "../../../contract/errors.ts";
import type { Credential, FrontendProtocol, InvitedToken } from "../../../contract/frontend-protocol.ts";
import type { Unreached } from "../../../contract/gateway-protocol.ts";
import { parseInput } from "../../../contract/parse.ts";
import type { Input } from "../../../contract/protocol.ts";
import { ROLES, type Role, WHAT_A_ROLE_ALLOWS } from "../../../contract/roles.ts";
import { type Issuer, TOKENS_COMMAND } from "../../../contract/token-terms.ts";
import { addCommand, type Context } from "../../context.ts";
import { parseExpiry } from "../../options/times.ts";
import { oneOf } from "../../options/values.ts";
import { lines } from "../../output/output.ts";
import { tokenTable } from "../../output/tokens.ts";

const EXPIRES = "--expires <when>";

type Asked<M extends keyof FrontendProtocol["methods"]> = Input<FrontendProtocol, M>;

/** What a host's front end and a gateway both answer. */
type Keeper = {
  call(method: "listTokens", input: Asked<"listTokens">): Promise<Credential[]>;
  call(method: "createToken", input: Asked<"createToken">): Promise<InvitedToken>;
  call(method: "rotateToken", input: Asked<"rotateToken">): Promise<InvitedToken & Partial<Unreached>>;
  call(method: "revokeToken", input: Asked<"revokeToken">): Promise<Credential & Partial<Unreached>>;
};

function expiryFrom(typed: string | undefined): number | null | undefined {
  return typed === undefined ? undefined : parseExpiry(typed);
}

function showOnce({ out }: Context, created: InvitedToken & Partial<Unreached>): undefined {
  const { userId, credentialId, token, invitation, role, expiresAt } = created;
  const terms = [role !== "user" && `It ${WHAT_A_ROLE_ALLOWS[role]}.`, expiresAt && `It expires at ${expiresAt}.`];
  const forScraper = [
    `Created a token for ${userId}, with the token id ${credentialId}. It is shown only this once.`,
    "Give it to your monitoring as its bearer token:",
    `  ${token}`,
  ];
  const readable = [
    `Created a token for ${userId}, with the token id ${credentialId}. The two secrets below are shown only this once.`,
    `Send ${userId} only this invitation, privately, to paste into \`simhost login\`:`,
    `  ${invitation}`,
    "The invitation contains this token. You need the token by itself only for SIMHOST_TOKEN or the HTTPS API:",
    `  ${token}`,
  ];
  out.result(
    created,
    lines([...(role === "metrics" ? forScraper : readable), lines(terms, " "), describeUnreached(created)]),
  );
}

export function keeperOf(context: Context, issuer: Issuer): Promise<Keeper> {
  return issuer === "host" ? context.frontend() : context.gateway();
}

function describeUnreached({ unreachedHosts = [], unreachedReplicas = [] }: Partial<Unreached>): string {
  return lines([
    unreachedHosts.length > 0 &&
      `These hosts were not reached, and apply it before they serve the fleet again: ${unreachedHosts.join(", ")}.`,
    unreachedReplicas.length > 0 &&
      `These replicas did not answer, and apply it or stop serving within a minute: ${unreachedReplicas.join(", ")}.`,
  ]);
}

async function create(
  issuer: Issuer,
  context: Context,
  user: string,
  { role, expires }: { role?: Role; expires?: string },
): Promise<undefined> {
  const asked = { userId: parseInput(userIdSchema, user.trim(), "user name"), role, expiresAt: expiryFrom(expires) };
  return showOnce(context, await (await keeperOf(context, issuer)).call("createToken", asked));
}

async function rotate(
  issuer: Issuer,
  context: Context,
  credentialId: string,
  { expires }: { expires?: string },
): Promise<undefined> {
  const asked = { credentialId, expiresAt: expiryFrom(expires) };
  return showOnce(context, await (await keeperOf(context, issuer)).call("rotateToken", asked));
}

async function confirm(context: Context, ids: string[], { all = false }: { all?: boolean }): Promise<undefined> {
  if (all === ids.length > 0)
    throw new SimhostError(
      "invalid_request",
      "Give either token ids or --all.",
      "`simhost tokens list` shows the ids.",
    );
  const frontend = await context.frontend();
  const waiting = (await frontend.call("listTokens", {})).filter(({ state }) => state === "unconfirmed");
  const tokens: Credential[] = [];
  for (const credentialId of all ? waiting.map((token) => token.credentialId) : ids) {
    const token = await frontend.call("confirmToken", { credentialId });
    context.out.progress(`${token.userId}'s token ${credentialId} works again.`);
    tokens.push(token);
  }
  const left = waiting.filter((one) => tokens.every(({ credentialId }) => credentialId !== one.credentialId));
  context.out.result({ tokens }, `Tokens that are still unconfirmed: ${left.length}.`);
}

async function revoke(issuer: Issuer, context: Context, credentialId: string): Promise<undefined> {
  const credential = await (await keeperOf(context, issuer)).call("revokeToken", { credentialId });
  const where = credential.unreachedHosts?.length ? " on the hosts that were reached" : "";
  const revoked = `Revoked ${credential.userId}'s token ${credentialId}. The leases that it controlled have ended${where}.`;
  context.out.result(credential, lines([revoked, describeUnreached(credential)]));
}

async function list(issuer: Issuer, context: Context): Promise<undefined> {
  const tokens = await (await keeperOf(context, issuer)).call("listTokens", {});
  context.out.result({ tokens }, tokenTable(tokens));
}

export function addTokenCommands(parent: Command, issuer: Issuer = "host"): void {
  const tokens = parent.command("tokens").description("create, replace and revoke the tokens that give users access");
  const anId = `an id from \`${TOKENS_COMMAND[issuer]} list\``;
  addCommand(tokens, "create", create.bind(null, issuer))
    .description("create a token for a user, and an invitation to log in with")
    .argument("<user>", "a name for the person, CI job or agent")
    .option(EXPIRES, "a length of time such as 90d, or a date such as 2030-01-31 (default: never)")
    .option(
      "--role <role>",
      "user, viewer (only reads) or metrics (reads only /metrics) (default: user)",
      oneOf(ROLES),
    );
  addCommand(tokens, "rotate", rotate.bind(null, issuer))
    .description("replace a token with a new one, keeping its role and its user's leases")
    .argument("<token-id>", anId)
    .option(EXPIRES, "as for `create`, or never (default: it lasts as long as the old one was made to)");
  if (issuer === "host")
    addCommand(tokens, "confirm", confirm)
      .description("let tokens work again after `simhost restore`")
      .argument("[token-id...]", "ids from `simhost tokens list`")
      .option("--all", "confirm every unconfirmed token, if you have revoked and rotated none since the backup");
  addCommand(tokens, "revoke", revoke.bind(null, issuer))
    .description("disable a token at once, and end the leases that it controls")
    .argument("<token-id>", anId);
  addCommand(tokens, "list", list.bind(null, issuer)).description(
    "list each token's id, user, state, role, expiry and last use, but never the token itself",
  );
}
