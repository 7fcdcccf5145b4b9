import { StringDecoder } from "node:string_decoder";
import { SimhostError } from "../../contract/errors.ts";

function within(maxLength: number, line: string): string {
  if (line.length <= maxLength) return line;
  throw new SimhostError("request_too_large", `A message exceeds ${maxLength} bytes.`);
}

/** Splits a stream into lines, and refuses a line that never ends. `node:readline` would buffer it without limit. */
export async function* readLines(stream: AsyncIterable<Buffer> | Buffer[], maxLength: number): AsyncGenerator<string> {
  const decoder = new StringDecoder();
  let partial = "";
  for await (const chunk of stream) {
    const lines = decoder.write(chunk).split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) yield within(maxLength, line);
    within(maxLength, partial);
  }
  if (partial) yield partial;
}
