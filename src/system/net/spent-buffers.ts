/**
 * Each read of a socket makes a new buffer. V8 times its cheap collections by the size of its own heap, which a buffer
 * hardly adds to, so a process that carries many bytes gets only full collections. Those cost more than the carrying.
 */

/** More than is usually under way, because a buffer that outlives two cheap collections waits for a full one. */
const COLLECT_EVERY_BYTES = 4 * 2 ** 20;

let isAllowed = false;
let collect: NodeJS.GCFunction | undefined;
let carried = 0;

/** For our own programs. The SDK runs in the user's process, and leaves its V8 alone. */
export function collectSpentBuffers(): void {
  isAllowed = true;
}

function collector(): NodeJS.GCFunction {
  const { setFlagsFromString } = process.getBuiltinModule("node:v8");
  // Buffers count toward the limit that starts a full collection. For a small heap, those under way alone would reach it.
  setFlagsFromString("--heap-growing-percent=200");
  setFlagsFromString("--expose-gc");
  return process.getBuiltinModule("node:vm").runInNewContext("gc");
}

export function noteCarried(bytes: number): void {
  carried += bytes;
  if (!isAllowed || carried < COLLECT_EVERY_BYTES) return;
  carried = 0;
  collect ??= collector();
  collect({ type: "minor" });
}
