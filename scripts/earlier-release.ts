/** A release of simhost that a script runs as its users would, from a built checkout or from a commit of this repository. */
import { execFile, execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { promisify } from "node:util";

export const ROOT = join(import.meta.dirname, "..");

const STEP_TIMEOUT_MS = 10 * 60_000;
const PROGRAMS = { simhost: "bin/simhost.js", "agent-device": "node_modules/agent-device/bin/agent-device.mjs" };

export type Terminal = { cwd: string; env: NodeJS.ProcessEnv; stdin?: string };

export class Release {
  readonly checkout: string;
  readonly version: string;

  constructor(checkout: string) {
    this.checkout = checkout;
    this.version = JSON.parse(readFileSync(join(checkout, "package.json"), "utf8")).version;
  }

  /** What the program printed. It fails unless the program exits 0. */
  async run(program: keyof typeof PROGRAMS, args: string[], { cwd, env, stdin }: Terminal): Promise<string> {
    const argv = [join(this.checkout, PROGRAMS[program]), ...args];
    const running = promisify(execFile)(process.execPath, argv, { cwd, env, timeout: STEP_TIMEOUT_MS });
    running.child.stdin?.end(stdin);
    return (await running).stdout;
  }
}

function refuse(message: string): never {
  console.error(message);
  process.exit(2);
}

function commitOf(name: string): string {
  try {
    const args = ["rev-parse", "--quiet", "--verify", "--end-of-options", `${name}^{commit}`];
    return execFileSync("git", args, { cwd: ROOT, encoding: "utf8" }).trim();
  } catch {
    refuse(
      `${name} is neither a checkout nor a commit of this repository. CONTRIBUTING.md lists each release's commit.`,
    );
  }
}

/** The folder gets its name last, so a build that was cut short is never taken for a release. */
function build(commit: string): string {
  const checkout = join(ROOT, ".cache", "releases", commit);
  if (existsSync(checkout)) return checkout;
  console.error(`Building ${commit}, once, in ${checkout}...`);
  const draft = `${checkout}.draft`;
  rmSync(draft, { recursive: true, force: true });
  mkdirSync(draft, { recursive: true });
  const input = execFileSync("git", ["archive", commit], { cwd: ROOT, maxBuffer: 2 ** 28 });
  execFileSync("tar", ["-x"], { cwd: draft, input });
  execFileSync(process.execPath, ["scripts/setup.js"], { cwd: draft, stdio: "inherit", timeout: STEP_TIMEOUT_MS });
  renameSync(draft, checkout);
  return checkout;
}

/** The release that the script's one argument names. */
export function releaseFromArguments(script: string): Release {
  const [name, ...others] = process.argv.slice(2);
  if (!name || name.startsWith("-") || others.length > 0) refuse(`Usage: npm run ${script} -- COMMIT|BUILT_CHECKOUT`);
  // npm runs a script in the package's folder, wherever the user was.
  const checkout = resolve(process.env.INIT_CWD ?? ".", name);
  if (!existsSync(join(checkout, PROGRAMS.simhost))) return new Release(build(commitOf(name)));
  if (!existsSync(join(checkout, "dist", "programs"))) refuse(`${checkout} is not built. Run \`npm run setup\` in it.`);
  return new Release(checkout);
}
