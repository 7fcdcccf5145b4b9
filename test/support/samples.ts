/** Output of the real tools. The samples are not part of the project, so the tests that read them skip without them. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./commands.ts";

const SAMPLES = join(ROOT, "../shared/samples");

export const HAS_SAMPLES = existsSync(SAMPLES);
if (!HAS_SAMPLES) console.warn("Skipping the tests of real tool output: ../shared/samples is absent.");

export const sample = (name) => readFileSync(join(SAMPLES, name), "utf8");
