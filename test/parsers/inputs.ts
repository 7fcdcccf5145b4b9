/** What the property tests are built from. Vitest fails a run in which anything is thrown or rejected unheard. */
import { setImmediate as nextTurn } from "node:timers/promises";
import * as fc from "fast-check";

/** The same inputs every time, unless PARSER_SEED picks others. PARSER_EFFORT multiplies their number. */
export function seeded(runs: number) {
  const { PARSER_SEED = 1, PARSER_EFFORT = 1 } = process.env;
  return { seed: Number(PARSER_SEED), numRuns: runs * Number(PARSER_EFFORT) };
}

export const bytes = (maxLength = 60, minLength = 0) =>
  fc.uint8Array({ minLength, maxLength, size: "max" }).map((array) => Buffer.from(array));

export const anyText = fc.string({ unit: "binary" });

/** Any JSON, and often the values that code which expects a string or a number trips over. */
export const junk = fc.oneof(
  fc.jsonValue({ maxDepth: 2 }),
  fc.constantFrom({ toString: 0 }, [{ toString: 0 }], [], {}, null, "", "constructor", "__proto__", -1, 2 ** 53),
);

/** The sizes of the pieces in which a network might deliver a message. They repeat. */
export const cuts = fc.array(fc.oneof(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 1, max: 300 })), {
  minLength: 1,
});

export function* piecesOf(whole: Buffer, sizes: number[]) {
  for (let at = 0, turn = 0; at < whole.length; turn++) {
    const end = at + sizes[turn % sizes.length];
    yield whole.subarray(at, end);
    at = end;
  }
}

/** Lets the reader see each piece before the next is written. */
export async function trickle(to, whole: Buffer, sizes: number[]) {
  for (const piece of piecesOf(whole, sizes)) {
    if (to.writable) to.write(piece);
    await nextTurn();
  }
}

/** One to three bytes changed, added or removed. */
export const damage = fc
  .array(fc.tuple(fc.nat(), fc.nat(1), bytes(1)), { minLength: 1, maxLength: 3 })
  .map((edits) => (whole: Buffer) => {
    let damaged = whole;
    for (const [place, removed, added] of edits) {
      const at = place % (damaged.length + 1);
      damaged = Buffer.concat([damaged.subarray(0, at), added, damaged.subarray(at + removed)]);
    }
    return damaged;
  });

/** Gathers what a socket says until it closes. */
export function heardFrom(socket): Promise<Buffer> {
  const chunks = [];
  socket.on("data", (chunk) => chunks.push(chunk)).on("error", () => {});
  return new Promise((resolve) => socket.once("close", () => resolve(Buffer.concat(chunks))));
}
