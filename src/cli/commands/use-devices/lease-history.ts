import type { Command } from "commander";
import type { Lease } from "../../../contract/api.ts";
import { describeShape } from "../../../contract/shape.ts";
import { addCommand, type Context } from "../../context.ts";
import { table } from "../../output/output.ts";

function rowOf({ id, ownerUserId, shape, createdAt, state, ended, exitCode, host, label = "" }: Lease): string[] {
  const began = createdAt.replace(/\.\d+/, "");
  return [
    id,
    ownerUserId,
    ...(host ? [host] : []),
    describeShape(shape),
    began,
    ended?.reason ?? state,
    String(exitCode ?? ""),
    label,
  ];
}

async function leases(
  { simhost, out }: Context,
  { label, limit }: { label?: string; limit: string },
): Promise<undefined> {
  const found = await simhost.leases({ ended: true, label, limit: Number(limit) });
  const none = `No lease of the last 7 days${label === undefined ? " has had a device" : " has that label. Give the whole label"}.`;
  const header = [
    "LEASE",
    "USER",
    ...(found.some(({ host }) => host) ? ["HOST"] : []),
    "DEVICE",
    "BEGAN",
    "STATE",
    "EXIT",
    "LABEL",
  ];
  out.result({ leases: found }, table(header, found.map(rowOf), none));
}

export function addLeaseHistoryCommand(program: Command): void {
  addCommand(program, "leases", leases)
    .description("list the team's recent leases, with how each ended and its command's exit code")
    .option("--label <text>", "only leases with this label")
    .option("--limit <count>", "how many of the newest to list, up to 1000", "50");
}
