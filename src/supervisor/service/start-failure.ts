/** A file in which the keeper tells a waiting `simhost start` why the host did not start. */

import * as z from "zod";
import { messageOf, SimhostError, toProblem } from "../../contract/errors.ts";
import { problemSchema } from "../../contract/parse.ts";
import type { Home } from "../../home/paths.ts";
import { readRecord, writeJsonFile } from "../../system/fs/files.ts";

const failureSchema = z.object({ triedAt: z.number(), problem: problemSchema });

export function recordStartFailure(home: Home, triedAt: number, error: unknown): void {
  try {
    writeJsonFile(home.startFailure, { triedAt, problem: { ...toProblem(error), message: messageOf(error) } });
  } catch {
    // The log has it too, and the waiting `start` gives up by itself.
  }
}

/** Ignores a try that began before `since`, because that try may have read older settings. */
export function startFailureSince(home: Home, since: number): SimhostError | undefined {
  const failure = readRecord(home.startFailure, failureSchema);
  return failure && failure.triedAt >= since ? SimhostError.from(failure.problem) : undefined;
}
