/** The flags that ask for several devices at once. */

import { type Command, InvalidArgumentError } from "commander";
import { MAX_GROUP_SIZE } from "../../contract/api.ts";
import { type ShapeRequest, shapeRequestSchema } from "../../contract/shape.ts";
import { platformName } from "./lease-options.ts";
import { wholeNumber } from "./values.ts";

export type GroupFlags = { count?: number; also?: ShapeRequest[] };

function addShape(text: string, earlier: ShapeRequest[] = []): ShapeRequest[] {
  const [platform = "", deviceType, osVersion, ...extra] = text.split(":").map((part) => part.trim());
  const notAShape = new InvalidArgumentError('Write it as PLATFORM:DEVICE[:OS], such as "ios:iPhone 16:26".');
  if (!deviceType || extra.length > 0) throw notAShape;
  const shape = shapeRequestSchema.safeParse({
    platform: platformName(platform),
    deviceType,
    osVersion: osVersion || undefined,
  });
  if (!shape.success) throw notAShape;
  return [...earlier, shape.data];
}

export function withGroupOptions(command: Command): Command {
  return command
    .option("--count <n>", "lease this many such devices, all or none", wholeNumber(1, MAX_GROUP_SIZE))
    .option("--also <platform:device[:os]>", 'lease this device too, such as "web:Desktop"; repeatable', addShape);
}

/** Undefined if the flags ask for no group. */
export function groupFrom(shape: ShapeRequest, { count, also }: GroupFlags): ShapeRequest[] | undefined {
  return (count ?? also) ? [...Array.from({ length: count ?? 1 }, () => shape), ...(also ?? [])] : undefined;
}
