import * as fc from "fast-check";
import { expect, test } from "vitest";
import { timeoutOf } from "../../src/agent-device/commands.ts";
import { commandBody } from "../../src/agent-device/confine.ts";
import { commandIn } from "../../src/agent-device/public-wire.ts";
import { plannedScreenshots } from "../../src/agent-device/script-screenshots.ts";
import { headerOf, optionsIn, requireShortScripts, scriptsOf } from "../../src/agent-device/scripts.ts";
import { describeCommand, typedBy } from "../../src/agent-device/steps.ts";
import { commandSchema, shapeOf } from "../../src/agent-device/wire.ts";
import { weighJson } from "../../src/api/http/json-limits.ts";
import { SimhostError } from "../../src/contract/errors.ts";
import { parseInput } from "../../src/contract/parse.ts";
import { anyText, junk, seeded } from "./inputs.ts";

/** Any other error would reach the user as the host's own fault. */
function refusalOf(read) {
  try {
    read();
  } catch (error) {
    if (!(error instanceof SimhostError)) throw error;
    expect(error.message.length).toBeLessThan(1000);
    return error.reason;
  }
}

test("a body's depth is judged as a JSON parser would, whatever its strings hold", async () => {
  const text = fc.string({ unit: fc.constantFrom('"', "\\", "[", "]", "{", "}", ",", ":", "é") });
  const holds = (layers) => {
    const json = JSON.stringify(layers.reduce((inner, [key, isList]) => (isList ? [key, inner] : { [key]: inner }), 0));
    expect(refusalOf(() => weighJson(json))).toBe(layers.length > 32 ? "invalid_request" : undefined);
  };
  await fc.assert(
    fc.property(fc.array(fc.tuple(text, fc.boolean()), { minLength: 28, maxLength: 36 }), holds),
    seeded(40),
  );
});

const mostly = (arbitrary) => fc.oneof({ weight: 5, arbitrary }, junk);
const some = (fields) => fc.record(fields, { requiredKeys: [] });
const linesOf = (...lines) => fc.array(fc.oneof(...lines), { maxLength: 4 }).map((all) => all.join("\n"));

const adWord = fc.constantFrom(
  "screenshot",
  "fill",
  "env",
  "context",
  `A=\${A}\${A}`,
  `\${A}`,
  "${",
  '"',
  "'",
  "--scale",
);
const adScript = linesOf(
  fc.array(adWord, { maxLength: 4 }).map((words) => words.join(" ")),
  anyText,
);
const flowCommand = fc.constantFrom("takeScreenshot", "runFlow", "repeat", "retry", "inputText");
const flowValue = fc.oneof(
  junk,
  fc.constantFrom("a.yaml", `\${A}`),
  some({ path: junk, file: mostly(fc.constant("a.yaml")), env: fc.record({ A: junk }), commands: junk, times: junk }),
);
const flow = linesOf(
  {
    weight: 6,
    arbitrary: fc.tuple(flowCommand, flowValue).map(([name, value]) => `- ${name}: ${JSON.stringify(value)}`),
  },
  fc.constantFrom(
    "- &a [*a]",
    "- takeScreenshot: *none",
    "---",
    "- takeScreenshot: a",
    "- &b { repeat: { commands: [*b] } }",
  ),
).map((steps) => `appId: a\n---\n${steps}`);
const script = fc.oneof(
  adScript.map((text) => ({ entry: "a.ad", files: { "a.ad": text } })),
  flow.map((text) => ({ entry: "a.yaml", files: { "a.yaml": text } })),
);

const flags = some({
  platform: mostly(fc.constant("ios")),
  device: mostly(anyText),
  timeoutMs: mostly(fc.nat()),
  replayEnv: mostly(fc.array(mostly(fc.constant(`A=\${A}`)), { maxLength: 2 })),
  replayShellEnv: some({ A: junk, PASSWORD: junk }),
  replayFrom: junk,
  batchSteps: mostly(fc.array(fc.record({ command: mostly(fc.constantFrom("fill", "batch")) }), { maxLength: 2 })),
});
const params = fc.record({
  command: mostly(fc.constantFrom("replay", "replay", "replay", "open", "fill", "batch", "prepare", "wait")),
  positionals: mostly(fc.array(anyText, { maxLength: 2 })),
  flags: fc.tuple(flags, mostly(script)).map(([others, replayScriptSource]) => ({ ...others, replayScriptSource })),
});

test("any command of the stock client, with any script, is read or is refused with a reason", async () => {
  const reasons = new Set();
  const holds = (sent) => {
    const json = JSON.stringify({ method: "agent_device.command", params: sent });
    const read = () => {
      weighJson(json);
      const body = JSON.parse(json);
      commandIn(body);
      const command = parseInput(commandSchema, body.params, "command");
      requireShortScripts([command]);
      for (const one of scriptsOf(command))
        for (const reader of [headerOf, optionsIn, plannedScreenshots]) reader(one, command.flags, {});
      for (const reader of [describeCommand, typedBy]) reader(command);
      expect(timeoutOf(command, 1000)).not.toBeNaN();
      shapeOf(command.flags);
      commandBody(command, { platform: "ios", id: "ours" });
    };
    reasons.add(refusalOf(read));
  };
  await fc.assert(fc.property(params, holds), seeded(500));
  expect([...reasons]).toEqual(expect.arrayContaining([undefined, "invalid_request"]));
});
