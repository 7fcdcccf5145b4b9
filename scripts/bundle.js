import { join } from "node:path";
import { bundlePrograms } from "./programs.js";

await bundlePrograms(join(import.meta.dirname, "..", "dist", "programs"));
