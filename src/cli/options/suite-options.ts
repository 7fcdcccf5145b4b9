/** The flags of `simhost test`. */

import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { type Command, InvalidArgumentError } from "commander";
import { PLATFORMS } from "../../contract/shape.ts";
import type { WebPreferences } from "../../contract/web-preferences.ts";
import { durationFrom, platformName, withArtifactsOption, withOnOption } from "./lease-options.ts";
import { withReverseOption } from "./tool-options.ts";
import { wholeNumber } from "./values.ts";
import { withWebOptions } from "./web-options.ts";

/** Lengths of time are in milliseconds once parsed. */
export type SuiteFlags = WebPreferences & {
  platform: string;
  device: string[];
  os?: string[];
  imageTag?: string;
  app?: string[];
  env?: Record<string, string>;
  maestro?: boolean;
  reverse?: string[];
  junit?: string;
  artifactsDir?: string;
  workers?: number;
  retries?: number;
  newDevice?: boolean;
  label?: string;
  on?: string;
  wait?: number;
  timeout?: number;
  scriptTimeout?: number;
};

function addText(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}

function addApp(path: string, earlier?: string[]): string[] {
  if (!existsSync(path)) throw new InvalidArgumentError("There is no such file.");
  return addText(resolve(path), earlier);
}

function addVariable(text: string, earlier: SuiteFlags["env"]): SuiteFlags["env"] {
  const [, name, value = ""] = /^(?!AD_)([A-Z_][A-Z\d_]*)=(.*)$/s.exec(text) ?? [];
  if (name) return { ...earlier, [name]: value };
  throw new InvalidArgumentError("Give NAME=VALUE. A name has capital letters, digits and _, and no AD_ at its start.");
}

export function withSuiteOptions(command: Command): Command {
  command
    .requiredOption("--platform <platform>", `one of ${PLATFORMS.join(", ")}`, platformName)
    .requiredOption("--device <name>", "a model from `simhost catalog`; repeat it for more models", addText)
    .option("--os <version>", "such as 26 or >=26; repeat it for more (default: the newest installed)", addText)
    .option("--image-tag <tag>", "Android only: the kind of system image, such as google_apis_playstore")
    .option("--app <file>", "iOS and Android: an app to install afresh for each script; repeat it for more", addApp)
    .option("-e, --env <name=value>", "set a variable of the scripts; repeat it for more", addVariable)
    .option("--maestro", "run Maestro flows too")
    .option("--junit <file>", "write a JUnit report")
    .option("--workers <n>", "use at most this many devices at once (default: all that are free)", wholeNumber(1, 1000))
    .option("--retries <n>", "run a failed script again up to this many times", wholeNumber(0, 100))
    .option("--new-device", "give each script a new device, instead of cleaning the last one")
    .option("--label <text>", "what the devices are for, shown to anyone who waits for your slots")
    .option("--wait <duration>", "how long to wait for a free slot whenever the suite has no device", durationFrom(0))
    .option("--timeout <duration>", "stop the suite this long after it got a device, and exit 124", durationFrom(1))
    .option("--script-timeout <duration>", "fail a script that takes longer than this", durationFrom(1));
  return withWebOptions(withReverseOption(withArtifactsOption(withOnOption(command))));
}
