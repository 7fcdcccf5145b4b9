import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { readIfPresent } from "../../../src/system/fs/files.ts";
import { StockEngines as Instant } from "../../support/instant/engines.ts";

/** Each device writes down what it is told to open, off the disk that gets full. A snapshot shows that diary. */
export class StockEngines extends Instant {
  async request(_engineId, access, { body }) {
    const { command, positionals } = JSON.parse(body()).params;
    const diary = join(process.env.CHAOS_DIARIES, access.id);
    if (command === "open" && positionals[0]) appendFileSync(diary, `${Date.now()} ${positionals[0]}\n`);
    const data = command === "snapshot" ? { text: `${readIfPresent(diary) ?? ""} end of marks` } : {};
    const reply = Buffer.from(JSON.stringify({ result: { ok: true, data } }));
    return { statusCode: 200, hostPaths: [], body: Readable.from(reply) };
  }

  /** The continuity gate wants a pid that no other role has, and these engines have none. */
  async report() {
    return { status: "reporting", pid: 1 };
  }
}
