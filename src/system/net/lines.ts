import type { Readable } from "node:stream";
import { StringDecoder } from "node:string_decoder";
import { SimhostError } from "../../contract/errors.ts";
import { forEachChunk } from "./each.ts";

/** Splits bytes into lines, and refuses a line that never ends. `node:readline` would buffer it without limit. */
export class Lines {
  /** What has come since the last line ended. */
  rest = "";
  readonly #decoder = new StringDecoder();
  readonly #maxLength: number;
  readonly #separator: string;

  constructor(maxLength: number, separator = "\n") {
    this.#maxLength = maxLength;
    this.#separator = separator;
  }

  *endedBy(chunk: Buffer): Generator<string> {
    const lines = this.#decoder.write(chunk).split(this.#separator);
    lines[0] = this.rest + lines[0];
    this.rest = lines.pop() ?? "";
    for (const line of lines) yield this.#checked(line);
    this.#checked(this.rest);
  }

  #checked(line: string): string {
    if (line.length <= this.#maxLength) return line;
    throw new SimhostError("request_too_large", `A message exceeds ${this.#maxLength} bytes.`);
  }
}

export async function* readLines(stream: AsyncIterable<Buffer> | Buffer[], maxLength: number): AsyncGenerator<string> {
  const lines = new Lines(maxLength);
  for await (const chunk of stream) for (const line of lines.endedBy(chunk)) yield line;
  if (lines.rest) yield lines.rest;
}

/** As `forEachChunk`. A last line without an end was cut off, and is dropped. */
export function forEachLine(
  stream: Readable,
  maxLength: number,
  handle: (line: string) => Promise<void>,
): Promise<void> {
  const lines = new Lines(maxLength);
  return forEachChunk(stream, async (chunk) => {
    for (const line of lines.endedBy(chunk)) await handle(line);
  });
}
