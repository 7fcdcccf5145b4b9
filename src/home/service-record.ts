import { readRecord } from "../system/fs/files.ts";
import { isAlive, type ProcessIdentity, processIdentitySchema } from "../system/process/processes.ts";
import type { Home, Resident } from "./paths.ts";

/** The live process of a service. Each records itself, so the record is right even if its parent died at once. */
export async function runningProcess(home: Home, service: Resident): Promise<ProcessIdentity | undefined> {
  const recorded = readRecord(home.runFile(service, "pid"), processIdentitySchema);
  return recorded && (await isAlive(recorded)) ? recorded : undefined;
}
