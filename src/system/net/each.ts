import { type Readable, Writable } from "node:stream";
import { pipeline } from "node:stream/promises";

/**
 * Handles a stream's chunks one after another, and pauses it while they queue. Unlike `for await`, which takes several
 * turns to get there, it begins on a chunk in the event that brought it. That matters for a protocol of many round trips.
 */
export function forEachChunk(stream: Readable, handle: (chunk: Buffer) => Promise<void>): Promise<void> {
  const write = (chunk: Buffer, _encoding: string, done: (error?: Error) => void): void =>
    void handle(chunk).then(() => done(), done);
  return pipeline(stream, new Writable({ objectMode: true, highWaterMark: 2, write }));
}
