import { basename, resolve } from "node:path";
import type { Command } from "commander";
import { type Artifact, type ArtifactChoices, artifactQuerySchema } from "../../../contract/artifacts.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { parseInput } from "../../../contract/parse.ts";
import { formatBytes, formatDuration } from "../../../contract/text.ts";
import { saveDownload } from "../../../system/fs/download.ts";
import { addCommand, type CommandBody, type Context } from "../../context.ts";
import { parseTime } from "../../options/times.ts";
import { EXIT, table, timeUntil } from "../../output/output.ts";
import { ArtifactsFolder } from "../../run/evidence/folder.ts";

function keptFor({ pinned, expiresAt }: Artifact): string {
  return pinned ? "pinned" : timeUntil(expiresAt);
}

/** A program that asks for JSON gets every artifact, unless it gives a limit. */
const TABLE_ROWS = 50;

type ListOptions = Partial<Record<"user" | "lease" | "kind" | "since" | "until" | "limit" | "before", string>>;

function describeNone({ users = [], types = [] }: Partial<ArtifactChoices> = {}): string {
  if (types.length === 0) return "No artifacts.";
  return `No artifact matches. Users with artifacts: ${users.join(", ")}. Kinds: ${types.join(", ")}.`;
}

async function list(
  context: Context,
  { user, lease, kind, since, until, limit, before }: ListOptions,
): Promise<undefined> {
  const asked = {
    userId: user,
    leaseId: lease,
    type: kind,
    since: since && parseTime("--since", since),
    until: until && parseTime("--until", until),
    limit: limit ?? (context.out.isJson ? undefined : TABLE_ROWS),
    before: before?.trim(),
    choices: !context.out.isJson,
  };
  const query = parseInput(artifactQuerySchema, asked, "query");
  const { artifacts, next, choices } = await (await context.overHttps()).artifacts(query);
  const rows = artifacts.map((one) => [
    one.id,
    `${formatDuration(Date.now() - Date.parse(one.createdAt))} ago`,
    one.ownerUserId,
    one.leaseId,
    one.shape?.deviceType ?? "",
    one.type,
    formatBytes(one.sizeBytes),
    keptFor(one),
    one.fileName,
  ]);
  const columns = ["ARTIFACT", "MADE", "USER", "LEASE", "DEVICE", "KIND", "SIZE", "KEPT FOR", "NAME"];
  context.out.result({ artifacts, next }, table(columns, rows, describeNone(choices)));
  if (next) context.out.note(`These are the newest ${artifacts.length}. For older ones, add --before ${next}`);
}

async function download(context: Context, id: string, { out }: { out?: string }): Promise<undefined> {
  const host = await context.overHttps();
  const artifact = (await host.artifacts({ id })).artifacts.find((candidate) => candidate.id === id);
  if (!artifact) throw new SimhostError("not_found", `There is no artifact ${id}.`, "`simhost artifacts` lists them.");
  // Another user may have chosen the file name, so the id goes in front to keep it from replacing a local file.
  const path = resolve(out ?? `${id}-${basename(artifact.fileName)}`);
  await saveDownload(path, host.download(id));
  context.out.result({ ...artifact, path }, path);
}

async function collect(context: Context, leaseIds: string[], { out }: { out: string }): Promise<number> {
  const host = await context.overHttps();
  const lists = await Promise.all(leaseIds.map((leaseId) => host.artifacts({ leaseId })));
  const empty = leaseIds.find((id, at) => !lists[at]?.artifacts.some(({ leaseId }) => leaseId === id));
  if (empty !== undefined)
    throw new SimhostError(
      "not_found",
      `The host has no artifact of ${empty}.`,
      "Give a lease's id. Artifacts expire, and `simhost artifacts` lists those that are kept.",
    );
  const folder = new ArtifactsFolder(out);
  for (const leaseId of leaseIds) await folder.fetch(host, leaseId);
  const { page, failures, files, problems } = await folder.writePage();
  for (const problem of problems) context.out.note(`simhost: ${problem}`);
  context.out.result({ page, failures, files }, page);
  return problems.length > 0 ? EXIT.refused : EXIT.done;
}

async function pin(context: Context, id: string, pinned: boolean): Promise<undefined> {
  const artifact = await (await context.overHttps()).pinArtifact(id, pinned);
  context.out.result(
    artifact,
    pinned ? `${id} is pinned, and will not expire.` : `${id} expires in ${keptFor(artifact)}.`,
  );
}

async function remove(context: Context, id: string): Promise<undefined> {
  context.out.result(await (await context.overHttps()).deleteArtifact(id), `Deleted ${id}.`);
}

export function addArtifactCommands(program: Command): void {
  const artifacts = program
    .command("artifacts")
    .description("list and download saved screenshots, recordings and logs");
  const forArtifact = <A extends unknown[]>(name: string, body: CommandBody<[string, ...A]>): Command =>
    addCommand(artifacts, name, body).argument("<artifact-id>");
  addCommand(artifacts, "list", list, { isDefault: true })
    .description("list the team's artifacts, which are kept after their lease ends")
    .option("--user <user>", "list only this user's")
    .option("--lease <lease-id>", "list only this lease's")
    .option("--kind <kind>", "list only this kind, such as screenshot, recording or diagnostics")
    .option("--since <when>", "list only those from this long ago (30m, 7d) or from this time (2027-01-31T09:00Z)")
    .option("--until <when>", "list only those up to this long ago or this time")
    .option("--limit <count>", `how many of the newest to list (default: ${TABLE_ROWS}, or all with --json)`)
    .option("--before <artifact-id>", "list the next page: those older than this artifact");
  forArtifact("download", download)
    .description("save an artifact to a file")
    .option("--out <file>", "where to save it (default: in the current folder)");
  addCommand(artifacts, "collect", collect)
    .description("save all of a lease's artifacts in a folder, with a page that shows each failure")
    .argument("<lease-id...>")
    .option("--out <dir>", "the folder", "simhost-artifacts");
  forArtifact("pin", (context, id) => pin(context, id, true)).description(
    "keep one of your artifacts from expiring, or as the owner anyone's",
  );
  forArtifact("unpin", (context, id) => pin(context, id, false)).description("let a pinned artifact expire again");
  forArtifact("delete", remove).description("delete one of your artifacts, or as the owner anyone's");
}
