import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { launch, ROOT, SIMHOST, succeeded } from "./commands.ts";
import { pageSaying, serveLocally } from "./streams.ts";
import { PIXEL } from "./user.ts";

/** The machine of a user who has nothing but an invitation, and these variables. */
export function machineOf({ dir, invitation }, variables = {}) {
  mkdirSync(dir, { recursive: true });
  const cli = (args, { env, stdin } = {}) => {
    const running = launch(SIMHOST, args, {
      cwd: dir,
      stdin,
      env: { HOME: dir, SIMHOST_HOME: dir, ...variables, ...env },
    });
    onTestFinished(() => void running.child.kill());
    return running.finished;
  };
  return { dir, cli, login: (env) => cli(["login", "--json"], { stdin: invitation, env }) };
}

/** A certificate for loopback from an office's own CA. As is usual, the server is not given the root to send. */
export function officeCertificate(dir) {
  const issue = (name, ...flags) => {
    const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", `${name}.key`];
    execFileSync("openssl", ["req", "-x509", ...key, "-subj", `/O=${name}`, "-out", `${name}.pem`, ...flags], {
      cwd: dir,
      stdio: "pipe",
    });
  };
  issue("office");
  const extensions = ["subjectAltName=DNS:localhost,IP:127.0.0.1", "basicConstraints=CA:FALSE"];
  issue("server", "-CA", "office.pem", "-CAkey", "office.key", ...extensions.flatMap((one) => ["-addext", one]));
  const [cert, key] = ["server.pem", "server.key"].map((name) => readFileSync(join(dir, name)));
  return { cert, key, caFile: join(dir, "office.pem") };
}

const READ_OVER_CDP = `import { chromium } from ${JSON.stringify(join(ROOT, "node_modules/playwright-core/index.mjs"))};
const browser = await chromium.connectOverCDP(process.env.SIMHOST_CDP_URL, { timeout: 120_000 });
console.log("CDP sees:", await browser.contexts()[0].pages()[0].textContent("h1"));
await browser.close();`;

/** The stock client gives the health check before each command 3 s, which a busy machine can use up. Only that is retried. */
const DRIVE = `drive() {
  for try in 1 2 3 4 5; do
    agent-device "$@" 2>drive.err && return
    cat drive.err >&2
    grep -q "Remote daemon is unavailable" drive.err || break
  done
  return 1
}`;

/** One job that needs every kind of connection: the stock client's calls and download, a reversed port, and CDP. */
export async function expectWholeJobToWork({ dir, cli }) {
  const port = await serveLocally(pageSaying("From my machine"));
  writeFileSync(join(dir, "cdp.mjs"), READ_OVER_CDP);
  const steps = [`open http://localhost:${port}/`, "snapshot", "screenshot shot.png"].map((step) => `drive ${step}`);
  const job = `${DRIVE}\n${steps.join(" && ")} && "$SIMHOST_NODE" cdp.mjs`;
  const { stdout } = await succeeded(cli(["run", ...PIXEL, "--reverse", String(port), "--", "sh", "-c", job]));
  expect(stdout).toMatch(/"From my machine".*CDP sees: From my machine/s);
  const [{ id }] = (await cli(["artifacts", "--json"])).json.artifacts;
  await succeeded(cli(["artifacts", "download", id, "--out", "again.png"]));
  execFileSync("cmp", ["shot.png", "again.png"], { cwd: dir });
}
