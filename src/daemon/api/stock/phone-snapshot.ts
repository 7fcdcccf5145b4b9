import * as z from "zod";
import { hideProgram, translatePaths } from "../../../agent-device/replies.ts";
import { SimhostError } from "../../../contract/errors.ts";
import { type Findings, screenNodeSchema } from "../../../contract/evidence.ts";
import type { StockEngines } from "../../engine/stock-engines.ts";
import type { Scene } from "../../evidence/keeper.ts";
import { engineIdOf } from "../../state/records.ts";

const SNAPSHOT = { command: "snapshot", positionals: [], flags: {} };

const replySchema = z.union([
  z.object({ result: z.object({ data: z.object({ nodes: z.array(screenNodeSchema) }) }) }),
  z.object({ error: z.object({ message: z.string() }) }),
]);

/** Asks a phone's engine what is on the screen, for the evidence of a failure. */
export async function takePhoneSnapshot(engines: StockEngines, { lease, access, signal }: Scene): Promise<Findings> {
  const { text, hostPaths } = await engines.run(engineIdOf(lease), access, SNAPSHOT, signal);
  const reply = replySchema.parse(JSON.parse(text));
  if ("result" in reply) return reply.result.data;
  throw new SimhostError("snapshot_failed", hideProgram(translatePaths(hostPaths)(reply.error.message)));
}
