import { existsSync } from "node:fs";
import type { Server } from "node:http";
import type { Home } from "../home/paths.ts";
import { drain } from "../system/net/drain.ts";

/** Longer than any command may take, scripts aside. */
const RETIRE_WITHIN_MS = 30 * 60_000;

/** Answers what it has accepted, and exits. No supervisor knows of it any more, so it watches for a stop by itself. */
export function finishAndExit(server: Server, home: Home, linksClosed: Promise<unknown>): void {
  const exit = (): never => process.exit(0);
  // The pause lets the answer to the supervisor go out.
  void Promise.all([drain(server), linksClosed]).then(() => setTimeout(exit, 100));
  setInterval(() => existsSync(home.stopMark) && exit(), 250);
  setTimeout(exit, RETIRE_WITHIN_MS);
}
