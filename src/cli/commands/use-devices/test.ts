import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import type { Command } from "commander";
import { scriptVariables } from "../../../agent-device/stock-client.ts";
import type { Login } from "../../../client/logins.ts";
import { toolRequestOf } from "../../../client/tool-options.ts";
import { messageOf, SimhostError } from "../../../contract/errors.ts";
import { describeShape, type ShapeRequest } from "../../../contract/shape.ts";
import { addCommand, type Context } from "../../context.ts";
import { requestFrom } from "../../options/lease-options.ts";
import { type SuiteFlags, withSuiteOptions } from "../../options/suite-options.ts";
import { JobEvidence } from "../../run/evidence/job-evidence.ts";
import { countOf, TestCase } from "../../suite/cases.ts";
import { junitReport } from "../../suite/junit.ts";
import { describeResults, resultsOf } from "../../suite/progress.ts";
import { Suite } from "../../suite/suite.ts";

/** The host does not have what was asked for, and waiting will not change that. */
const NO_SUCH_SHAPE = ["device_unavailable", "preparation_required"];

const EXIT_CODES = `
Exit codes:
  0    no script failed; a script that passed on a retry is marked flaky
  1    a script failed
  2    a flag, a path, an app or the token is wrong
  75   no script failed, but some did not run for want of a device or a host; try again
  124  the suite reached its --timeout`;

/** Under the catalog's name and version. If the host cannot say, the request for a device finds out why. */
async function resolved({ simhost }: Context, asked: ShapeRequest): Promise<ShapeRequest> {
  const plan = await simhost.plan(asked).catch(() => undefined);
  if (plan?.outcome === "planned") return { ...asked, ...plan.shape };
  if (plan && NO_SUCH_SHAPE.includes(plan.reason)) throw new SimhostError("invalid_request", plan.message, plan.hint);
  return asked;
}

function writeReport(file: string | undefined, cases: TestCase[]): void {
  if (file === undefined) return;
  try {
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, junitReport(cases));
  } catch (error) {
    throw new SimhostError("invalid_request", `The report cannot be written to ${file}. ${messageOf(error)}`);
  }
}

async function casesOf(context: Context, paths: string[], flags: SuiteFlags): Promise<TestCase[]> {
  const { findScripts } = await import("../../suite/find-scripts.ts");
  const scripts = findScripts(paths, flags);
  const asked = flags.device.flatMap((device) =>
    (flags.os ?? [undefined]).map((os) => requestFrom({ ...flags, device, os }).shape),
  );
  const shapes = await Promise.all(asked.map((shape) => resolved(context, shape)));
  const distinct = new Map(shapes.map((shape) => [describeShape(shape), shape]));
  const cases = [...distinct.values()].flatMap((shape) =>
    scripts.map((one) => new TestCase(one, shape, flags.retries)),
  );
  if (countOf(cases, "pending") > 0) return cases;
  const hint = "Change --platform, or the platform in the scripts' `context` lines.";
  throw new SimhostError("invalid_request", `None of the scripts is for ${flags.platform}.`, hint);
}

async function test(context: Context, paths: string[], flags: SuiteFlags): Promise<number> {
  const { app: apps = [], reverse, junit, artifactsDir } = flags;
  if (apps.length > 0 && flags.platform === "web")
    throw new SimhostError("invalid_request", "A web device takes no --app.", "Have each script `open` a URL.");
  toolRequestOf({ reverse });
  const { label = "simhost test", web, on } = requestFrom({ ...flags, device: flags.device[0], os: undefined });
  const cases = await casesOf(context, paths, flags);
  const evidence = new JobEvidence(context, artifactsDir);
  // If this process is killed, no earlier run's report is left to speak for it.
  writeReport(junit, cases);

  const began = performance.now();
  const exitCode = await new Suite({
    context,
    cases,
    terms: { label, web, on, reverse, adb: false, waitMs: flags.wait },
    settings: {
      apps,
      newDevice: flags.newDevice === true,
      variables: scriptVariables(flags.env ?? {}),
      scriptTimeoutMs: flags.scriptTimeout,
      resultsDir: artifactsDir && join(resolve(artifactsDir), "scripts"),
      login: (): Promise<Login> => context.httpsLogin(),
    },
    evidence,
    maxDevices: flags.workers ?? Number.POSITIVE_INFINITY,
    timeoutMs: flags.timeout,
  }).run();
  context.out.result({ exitCode, ...resultsOf(cases) }, describeResults(cases, performance.now() - began));
  writeReport(junit, cases);
  await evidence.bringHome();
  return exitCode;
}

export function addTestCommand(program: Command): void {
  withSuiteOptions(addCommand(program, "test", test))
    .summary("run a suite of agent-device scripts on several models, with a report")
    .description(
      "Run agent-device scripts on each model, spread over as many devices as are free. Each script starts from a clean app state. A script whose lease is lost runs again.",
    )
    .argument("<path...>", "a script, a folder of scripts, or a glob")
    .addHelpText("after", EXIT_CODES);
}
