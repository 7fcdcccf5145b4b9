/** The flags that `plan`, `acquire` and `run` share. */
import { type Command, InvalidArgumentError } from "commander";
import { type AcquireRequest, acquireRequestSchema, MAX_TTL_MS } from "../contract/api.ts";
import { parseInput } from "../contract/parse.ts";
import { PLATFORMS, type Shape, shapeSchema } from "../contract/shape.ts";

export type ShapeOptions = { platform: string; device: string; os?: string };
/** `ttl` and `wait` are in milliseconds once parsed. */
export type AcquireFlags = ShapeOptions & { lane?: string; key?: string; label?: string; ttl?: number; wait?: number };

export function secondsFrom(least: number): (text: string) => number {
  return (text) => {
    const ms = /^\d+(\.\d+)?$/.test(text.trim()) ? Math.round(Number(text) * 1000) : Number.NaN;
    if (ms >= least * 1000 && ms <= MAX_TTL_MS) return ms;
    throw new InvalidArgumentError(`Give a number of seconds from ${least} to ${MAX_TTL_MS / 1000}.`);
  };
}

function platformName(text: string): string {
  const platform = PLATFORMS.find((name) => name === text.trim().toLowerCase());
  if (platform) return platform;
  throw new InvalidArgumentError(`Use one of ${PLATFORMS.join(", ")}.`);
}

export function withShapeOptions(command: Command): Command {
  return command
    .requiredOption("--platform <platform>", PLATFORMS.join(", "), platformName)
    .requiredOption("--device <name>", 'a model from `simhost catalog`, such as "Pixel 8"')
    .option("--os <version>", "26, 26.4 or a range such as >=26 (default: the newest installed)");
}

export function withAcquireOptions(command: Command): Command {
  return withShapeOptions(command)
    .option("--lane <name>", "holds one lease at a time; asking again on a lane returns its lease")
    .option("--key <key>", "makes the request safe to repeat: a replay gets the same outcome")
    .option("--label <text>", "shown to whoever waits for your slot")
    .option("--ttl <seconds>", "how long the lease may sit idle", secondsFrom(1))
    .option("--wait <seconds>", "keep asking for this long while the host is full or booting", secondsFrom(0));
}

export function shapeFrom({ platform, device, os }: ShapeOptions): Shape {
  return parseInput(shapeSchema, { platform, deviceType: device, osVersion: os }, "shape");
}

export function requestFrom(flags: AcquireFlags): AcquireRequest {
  const { lane, key: attemptKey, label, ttl: ttlMs } = flags;
  return parseInput(acquireRequestSchema, { shape: shapeFrom(flags), lane, attemptKey, label, ttlMs }, "request");
}
