/** Lint, import rules, tests and the package. Set-up has already checked the types, by building. Arguments go to Vitest. */
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const vitestArgs = process.argv.slice(2);
const steps: [tool: string, ...args: string[]][] = [
  ["biome", "ci", "--error-on-warnings"],
  ["tsc", "-p", "console"],
  ["tsc", "-p", "bench"],
  ["depcruise", "src"],
  ["knip", "--no-progress"],
  ["node", "scripts/reference.ts", "--check"],
  ["vitest", "run", ...vitestArgs],
];
if (vitestArgs.length === 0) steps.push(["node", "scripts/check-package.ts", "--quick"]);

for (const [tool, ...args] of steps) {
  console.log(`\n> ${tool} ${args.join(" ")}`);
  const file = tool === "node" ? process.execPath : `${root}node_modules/.bin/${tool}`;
  const { status } = spawnSync(file, args, { cwd: root, stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
