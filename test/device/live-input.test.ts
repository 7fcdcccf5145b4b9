import * as fc from "fast-check";
import { expect, test } from "vitest";
import { LIVE_LIMITS, liveNewsSchema } from "../../src/contract/live.ts";
import { parseLiveInput } from "../../src/device/live/parse-input.ts";
import { completeAddress } from "../../src/device/web/live/typed-address.ts";

const SEEDED = { seed: 22, numRuns: 1000 };
const fraction = fc.double({ min: 0, max: 1, noNaN: true });
const anyText = fc.string({ unit: "binary", minLength: 1 });
const of = (type, fields = {}) => fc.record({ type: fc.constant(type), id: fc.nat(), ...fields });
const point = { x: fraction, y: fraction };
const valid = fc.oneof(
  of("tap", point),
  of("drag", { ...point, toX: fraction, toY: fraction, ms: fc.nat(5000) }),
  of("pointer", { ...point, phase: fc.constantFrom("down", "move", "up", "cancel") }),
  of("scroll", { ...point, dx: fraction, dy: fc.integer({ min: -10, max: 10 }) }),
  of("key", { key: fc.constantFrom("Enter", "a", " ", "é", "😀"), modifiers: fc.subarray(["Alt", "Shift"]) }),
  of("text", { text: anyText }),
  of("answer", { accept: fc.boolean(), text: anyText }),
  of("choose", { value: anyText }),
  of("rotate", { orientation: fc.constantFrom("portrait", "landscape") }),
  ...["back", "home", "forward", "reload"].map((type) => of(type)),
);
const parse = (value) => parseLiveInput(JSON.stringify(value), 7);

test("a valid input arrives as it was sent, in any script, without the fields that the host does not know", async () => {
  await fc.assert(
    fc.property(valid, fc.jsonValue(), (input, extra) => {
      expect(parse({ ...input, extra, at: extra })).toEqual({ input: { ...input, at: 7 } });
    }),
    SEEDED,
  );
});

test("a damaged input is either safe to act on, or gets a short refusal with its id", async () => {
  const junk = fc.oneof(
    fc.jsonValue(),
    fc.double(),
    fc.constantFrom(-0.001, 1.001, "0.5", "\ud83d", "x".repeat(LIVE_LIMITS.textLength + 1), undefined),
  );
  const outcomes = new Set();
  await fc.assert(
    fc.property(valid, fc.nat(), junk, (whole, which, value) => {
      const names = Object.keys(whole).filter((name) => name !== "id");
      const { input, id, problem } = parse({ ...whole, [names[which % names.length]]: value });
      outcomes.add(problem?.reason);
      if (problem) {
        expect(liveNewsSchema.parse({ type: "refused", id, ...problem }).id).toBe(whole.id);
        return void expect(problem.message.length).toBeLessThan(1000);
      }
      for (const name of ["x", "y", "toX", "toY"].filter((one) => one in input))
        expect(typeof input[name] === "number" && input[name] >= 0 && input[name] <= 1).toBe(true);
      for (const text of [input.text ?? "", input.key ?? ""])
        expect(text.isWellFormed() && text.length <= LIVE_LIMITS.textLength).toBe(true);
    }),
    SEEDED,
  );
  expect(outcomes).toEqual(new Set([undefined, "invalid_request"]));
});

test("anything that is no input is refused", async () => {
  await fc.assert(
    fc.property(fc.oneof(anyText, fc.json()), (text) => parseLiveInput(text, 0).problem.reason === "invalid_request"),
    SEEDED,
  );
});

test.each([
  ["example.com/a?b=c:1", "https://example.com/a?b=c:1"],
  ["localhost:3000", "http://localhost:3000"],
  ["localhost", "http://localhost"],
  ["192.168.1.5/app", "http://192.168.1.5/app"],
  ["[::1]:3000", "http://[::1]:3000"],
  ["dev.example.com:8080/", "http://dev.example.com:8080/"],
  ["example.com:443", "https://example.com:443"],
  ["HTTP://Example.com", "HTTP://Example.com"],
  ["about:blank", "about:blank"],
  ["file:///notes.txt", "file:///notes.txt"],
  ["/notes.txt", "/notes.txt"],
  ["two words", "two words"],
])("the address bar reads %s as %s", (typed, address) => expect(completeAddress(typed)).toBe(address));
