/** The flags of the commands that ask for a device. */

import { type Command, InvalidArgumentError } from "commander";
import { type AcquireRequest, acquireRequestSchema, MAX_TTL_MS } from "../../contract/api.ts";
import { SimhostError } from "../../contract/errors.ts";
import { parseInput } from "../../contract/parse.ts";
import { PLATFORMS, type ShapeRequest, shapeRequestSchema } from "../../contract/shape.ts";
import { parseDuration } from "../../contract/text.ts";
import type { WebPreferences } from "../../contract/web-preferences.ts";
import { oneOf } from "./values.ts";
import { preferencesFrom, withWebOptions } from "./web-options.ts";

export type ShapeOptions = {
  platform: string;
  device?: string;
  os?: string;
  imageTag?: string;
  udid?: string;
  serial?: string;
};
/** `ttl` and `wait` are in milliseconds once parsed. */
export type LeaseTerms = { label?: string; ttl?: number; wait?: number };
export type AcquireFlags = ShapeOptions & LeaseTerms & WebPreferences & { lane?: string; key?: string; on?: string };

const WHAT_CLEAN_MEANS = `
What you get:
  ios      a new simulator with its own UDID, deleted after release
  android  an emulator that was reset to a clean state and checked; its serial may repeat
  web      a new Chromium process and profile, deleted after release
  A device named by --udid or --serial is not cleaned, before or after.`;

/** Parses a flag's length of time into milliseconds. A bare number is seconds. */
export function durationFrom(leastSeconds: number): (text: string) => number {
  return (text) => {
    const ms = parseDuration(/^[\d.\s]+$/.test(text) ? `${text}s` : text) ?? Number.NaN;
    if (ms >= leastSeconds * 1000 && ms <= MAX_TTL_MS) return ms;
    throw new InvalidArgumentError(
      `Give a length of time from ${leastSeconds} s to 24 h, such as 90, 45s, 10m or 1h30m.`,
    );
  };
}

export const platformName = oneOf(PLATFORMS);

export function withShapeOptions(command: Command): Command {
  return command
    .requiredOption("--platform <platform>", `one of ${PLATFORMS.join(", ")}`, platformName)
    .option("--device <name>", 'a model from `simhost catalog`, such as "Pixel 8"')
    .option("--os <version>", "such as 26, 26.4, >=26 or an Android API level (default: the newest installed)")
    .option("--image-tag <tag>", "Android only: the kind of system image, such as google_apis_playstore")
    .option("--udid <udid>", "instead of --device: a simulator booted by hand, if the host's owner lends it")
    .option("--serial <serial>", "instead of --device: an emulator booted by hand, if the host's owner lends it");
}

export function withLeaseTerms(command: Command, waitHelp: string): Command {
  return command
    .option("--label <text>", "what the device is for, shown to anyone who waits for your slot")
    .option("--ttl <duration>", "end the lease after it has been idle for this long", durationFrom(1))
    .option("--wait <duration>", waitHelp, durationFrom(0));
}

export function withOnOption(command: Command): Command {
  return command.option("--on <name>", "through a gateway: use only this one of its hosts");
}

export function withAcquireOptions(command: Command): Command {
  withOnOption(withShapeOptions(command))
    .option("--lane <name>", "a name for the lease; asking again on the same lane returns the same lease")
    .option("--key <key>", "a name for this request; repeating it with the same key returns the first answer")
    .addHelpText("after", WHAT_CLEAN_MEANS);
  return withWebOptions(withLeaseTerms(command, "how long to wait for a free slot and for the device to boot"));
}

export function withTimeout(command: Command): Command {
  const help = "stop the command after this long, such as 90s or 10m, and exit 124";
  return command.option("--timeout <duration>", help, durationFrom(1));
}

export function withArtifactsOption(command: Command): Command {
  return command.option("--artifacts-dir <dir>", "save the artifacts here, with a page that shows each failure");
}

/** For the commands that run a command of the user's. */
export function withCommandArgument(command: Command): Command {
  return command.usage("[options] -- <command...>").argument("<command...>", "the command to run, written after --");
}

export function shapeFrom({ platform, device, os, imageTag, udid, serial }: ShapeOptions): ShapeRequest {
  if ([device, udid, serial].filter((named) => named !== undefined).length !== 1) {
    throw new SimhostError(
      "invalid_request",
      "Name the device with exactly one of --device, --udid and --serial.",
      "`simhost catalog` lists the models.",
    );
  }
  return parseInput(
    shapeRequestSchema,
    { platform, deviceType: device, osVersion: os, imageTag, udid: udid ?? serial },
    "shape",
  );
}

export function requestFrom(flags: AcquireFlags): AcquireRequest {
  const { lane, key: attemptKey, label, ttl: ttlMs, on } = flags;
  return parseInput(
    acquireRequestSchema,
    { shape: shapeFrom(flags), lane, attemptKey, label, ttlMs, on, web: preferencesFrom(flags) },
    "request",
  );
}
