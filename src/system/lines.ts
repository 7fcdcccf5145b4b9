import { SimhostError } from "../contract/errors.ts";

/** Splits a stream into lines, and refuses one that never ends. */
export async function* readLines(stream: AsyncIterable<Uint8Array>, maxLength: number): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  let partial = "";
  for await (const chunk of stream) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    if (partial.length > maxLength)
      throw new SimhostError("request_too_large", `A message exceeds ${maxLength} bytes.`);
    yield* lines;
  }
  if (partial) yield partial;
}
