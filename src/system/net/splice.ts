import { type Duplex, pipeline } from "node:stream";
import { noteCarried } from "./spent-buffers.ts";

/** A whole TLS record. A chunk of this size is seldom the last. */
const BULK_BYTES = 2 ** 14;
const BATCH_BYTES = 2 ** 19;
/** The most that two pipelines add for one event. With a server's own, Node would warn of a leak for every stream. */
const PIPELINE_LISTENERS = 10;

const isClosed = (end: Duplex): boolean => end.closed || end.destroyed;

/** A write costs about the same whatever its size. So bulk that comes in one turn of the event loop goes out together. */
function pour(from: Duplex, to: Duplex, onEnd: (error: Error | null) => void): void {
  from.on("data", ({ length }: Buffer) => {
    noteCarried(length);
    if (length < BULK_BYTES || to.writableCorked) return;
    to.cork();
    setImmediate(() => to.uncork());
  });
  pipeline(from, to, onEnd);
  // The pipeline pauses at the stream's own limit, which is a single chunk.
  from.on("data", () => to.writable && to.writableLength < BATCH_BYTES && from.resume());
}

/** Joins two connections. Each direction ends by itself, and a failure of either connection ends both. */
export function splice(one: Duplex, other: Duplex): void {
  const onEnd = (error: Error | null): void => {
    if (error) for (const end of [one, other]) end.destroy(error);
  };
  for (const end of [one, other])
    end.setMaxListeners(end.getMaxListeners() + PIPELINE_LISTENERS).on("error", () => undefined);
  // One may have closed while the other was being opened, and a pipeline would throw.
  if (isClosed(one) || isClosed(other)) return void [one, other].map((end) => end.destroy());
  pour(one, other, onEnd);
  pour(other, one, onEnd);
}
