// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are the variables of scripts.
import { expect, test } from "vitest";
import { shortened } from "../../src/agent-device/replies.ts";
import { plannedScreenshots } from "../../src/agent-device/script-screenshots.ts";

const plan = (entry, text) => plannedScreenshots({ entry, files: { [entry]: text } }, {}, {});

test("a flow whose variables double at each level stays small", () => {
  const flow = 'env: {A: xx}\n---\n- takeScreenshot: "${A}"\n- runFlow: {file: /a.yaml, env: {A: "${A}${A}"}}';
  const paths = plan("/a.yaml", flow).map(({ path }) => path);
  expect(paths.slice(0, 2)).toEqual(["xx", "xxxx"]);
  expect(Math.max(...paths.map(({ length }) => length))).toBeLessThan(10_000);
});

test("a variable that is never closed stays as it is", () => {
  expect(plan("/a.ad", "screenshot ${A:-a}-${B:-${C")).toEqual([{ path: "a-${B:-${C", isSure: true }]);
});

test("an engine's error keeps its shape, but not all of a long text that it quotes", () => {
  const error = shortened({ code: 1, data: { details: { words: ["short", "x".repeat(100_000)] } } });
  expect(error.data.details.words.map(({ length }) => length)).toEqual([5, 8000]);
});
