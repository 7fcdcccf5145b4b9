/** `npm run bench -- [ROW...] [--scale 0.1]` prints each figure beside its baseline. See docs/performance.md. */
import { availableParallelism, cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { type Row, TABLE_HEAD, tableRow } from "./figures.ts";
import { MissingTool } from "./peers/selenium-tools.ts";
import { acquiring } from "./rows/acquiring.ts";
import { commandLatency } from "./rows/command.ts";
import { fleet } from "./rows/fleet.ts";
import { footprint } from "./rows/footprint.ts";
import { greedy } from "./rows/greedy.ts";
import { handOver } from "./rows/hand-over.ts";
import { live } from "./rows/live.ts";
import { peers } from "./rows/peers.ts";
import { playwright } from "./rows/playwright.ts";
import { recovery } from "./rows/recovery.ts";
import { scaling } from "./rows/scaling.ts";
import { statusCommand } from "./rows/status.ts";
import { idleDevice, streams } from "./rows/streams.ts";
import { turns } from "./rows/turns.ts";
import { updating } from "./rows/updating.ts";
import { upload } from "./rows/upload.ts";

const ROWS: Record<string, Row> = {
  command: commandLatency,
  acquiring,
  "hand-over": handOver,
  turns,
  recovery,
  updating,
  scaling,
  greedy,
  upload,
  status: statusCommand,
  footprint,
  playwright,
  streams,
  live,
  "idle-device": idleDevice,
  peers,
  fleet,
};

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { scale: { type: "string", default: "1" } },
});
const scale = Number(values.scale);
if (!(scale > 0 && scale <= 10) || positionals.some((name) => !Object.hasOwn(ROWS, name))) {
  console.error(`Usage: npm run bench -- [${Object.keys(ROWS).join("|")}]... [--scale 0.01 to 10]`);
  process.exit(2);
}

const memoryGiB = Math.round(totalmem() / 2 ** 30);
console.log(
  `${availableParallelism()} cores of ${cpus()[0]?.model}, ${memoryGiB} GiB, ${process.platform}, Node ${process.versions.node}\n`,
);
console.log(TABLE_HEAD);
for (const [name, row] of Object.entries(ROWS)) {
  if (positionals.length > 0 && !positionals.includes(name)) continue;
  try {
    for (const figure of await row(scale)) console.log(tableRow(figure));
  } catch (error) {
    if (!(error instanceof MissingTool)) throw error;
    console.error(error.message);
    process.exitCode = 1;
  }
}
