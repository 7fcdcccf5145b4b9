/** Lint, import rules and tests. Set-up has already checked the types, by building. Arguments go to Vitest. */
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const steps: [tool: string, ...args: string[]][] = [
  ["biome", "ci", "--error-on-warnings"],
  ["tsc", "-p", "console"],
  ["depcruise", "src"],
  ["vitest", "run", ...process.argv.slice(2)],
];

for (const [tool, ...args] of steps) {
  console.log(`\n> ${tool} ${args.join(" ")}`);
  const { status } = spawnSync(`${root}node_modules/.bin/${tool}`, args, { cwd: root, stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
