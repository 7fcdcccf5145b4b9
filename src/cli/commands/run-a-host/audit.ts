import type { Command } from "commander";
import { auditQuerySchema } from "../../../contract/audit.ts";
import { parseInput } from "../../../contract/parse.ts";
import { spelledAsKnown } from "../../../contract/text.ts";
import type { Issuer } from "../../../contract/token-terms.ts";
import { addCommand, type Context } from "../../context.ts";
import { parseTime } from "../../options/times.ts";
import { table } from "../../output/output.ts";
import { keeperOf } from "./tokens.ts";

type Options = { user?: string; about?: string; since?: string; until?: string; limit: string };

async function userNamed(issuer: Issuer, context: Context, typed: string): Promise<string> {
  const tokens = await (await keeperOf(context, issuer)).call("listTokens", {});
  return spelledAsKnown(
    typed,
    tokens.map(({ userId }) => userId),
  );
}

async function audit(
  issuer: Issuer,
  context: Context,
  { user, about, since, until, limit }: Options,
): Promise<undefined> {
  const asked = {
    userId: user && (await userNamed(issuer, context, user)),
    subject: about,
    since: since && parseTime("--since", since),
    until: until && parseTime("--until", until),
    limit: Number(limit),
  };
  const query = parseInput(auditQuerySchema, asked, "query");
  const entries =
    issuer === "host"
      ? await (await context.daemon()).call("audit", query)
      : await (await context.gateway()).call("audit", query);
  const rows = entries.map((entry) => [
    entry.at,
    entry.userId,
    entry.actedByCredentialId ?? "(local)",
    entry.action,
    entry.subject,
  ]);
  if (entries.length === query.limit)
    context.out.note(
      `These are the newest ${query.limit} entries. For older ones, raise --limit or add --until ${entries[0]?.at}.`,
    );
  context.out.result({ entries }, table(["TIME", "USER", "TOKEN ID", "ACTION", "ABOUT"], rows));
}

export function addAuditCommand(parent: Command, issuer: Issuer = "host"): void {
  const [shown, ids] =
    issuer === "host"
      ? ["who did what, and with which token", "lease id, token id, artifact id"]
      : [
          "each change of the fleet's tokens, hosts and settings, and each request that got no device",
          "token id, host",
        ];
  addCommand(parent, "audit", audit.bind(null, issuer))
    .description(`show ${shown}`)
    .option("--user <user>", "show only what this user did")
    .option("--about <id>", `show only the entries about this ${ids} or setting`)
    .option(
      "--since <when>",
      "show only entries from this long ago (30m, 12h, 7d) or from this time (2027-01-31, 2027-01-31T09:00Z)",
    )
    .option("--until <when>", "show only entries up to this long ago or this time, written as for --since")
    .option("--limit <count>", "how many of the newest entries to show", "200");
}
