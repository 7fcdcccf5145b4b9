import type { Writable } from "node:stream";

/** Call it before a write. All that is written until the current work is done then costs one system call. */
export function gatherWrites(stream: Writable): void {
  if (stream.writableCorked) return;
  stream.cork();
  process.nextTick(() => stream.uncork());
}
