import { StringDecoder } from "node:string_decoder";
import { SimhostError } from "../../contract/errors.ts";

/** Splits a stream into lines, and refuses a line that never ends. `node:readline` would buffer it without limit. */
export async function* readLines(stream: AsyncIterable<Buffer> | Buffer[], maxLength: number): AsyncGenerator<string> {
  const decoder = new StringDecoder();
  let partial = "";
  for await (const chunk of stream) {
    const lines = decoder.write(chunk).split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    if (partial.length > maxLength)
      throw new SimhostError("request_too_large", `A message exceeds ${maxLength} bytes.`);
    yield* lines;
  }
  if (partial) yield partial;
}
