#!/usr/bin/env node
import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { becomeNode, dieWithLauncher, findNode, isRecentEnough } from "./node24.js";

const main = new URL("../dist/programs/cli.js", import.meta.url);

if (!existsSync(main)) {
  process.stderr.write("simhost: this checkout is not built yet. Run `npm run setup` in it.\n");
  process.exit(1);
} else if (isRecentEnough()) {
  dieWithLauncher();
  await import(main.href);
} else {
  becomeNode(findNode(), [fileURLToPath(import.meta.url), ...process.argv.slice(2)]);
}
