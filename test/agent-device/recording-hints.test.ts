import { expect, test } from "vitest";
import { correctFailure } from "../../src/agent-device/failures.ts";

test.each([
  ["Recording encoder fell more than 500 ms behind capture", "too busy"],
  ["Recording encoder fell behind by more than 16 buffered frames", "too busy"],
  ["Recording encoder pipe was blocked for more than 2 seconds", "too busy"],
  ["ffmpeg not found or failed to execute: No such file or directory", "install it"],
  ["ffmpeg failed: Unknown encoder 'libvpx'", "ffmpeg failed"],
])("the hint after `%s` is about that cause", (message, hint) => {
  const error = { data: { message, hint: "Run `agent-device web setup` to install the managed web backend." } };
  correctFailure(error, { command: "record", positionals: ["stop"] });
  expect(error.data.hint).toContain(hint);
});
