import { expect, test } from "vitest";
import { correctFailure } from "../../src/agent-device/failures.ts";
import { matchScreenshots } from "../../src/agent-device/script-screenshots.ts";
import { concealPathsOf } from "../../src/home/conceal.ts";
import { Home } from "../../src/home/paths.ts";

test.each([
  ["snapshot", {}, true],
  ["press", { dispatched: "no" }, true],
  ["press", {}, false],
  ["press", { dispatched: "unknown" }, false],
  ["batch", { dispatched: "no", step: 1 }, true],
  ["replay", { dispatched: "no", step: 3 }, false],
])("an engine's retriable %s with %j stays retriable: %s", (command, details, retriable) => {
  const error = { data: { message: "The connection broke.", retriable: true, details } };
  correctFailure(error, { command, positionals: [], flags: {} });
  expect(error.data.retriable).toBe(retriable);
});

test("a step that times out is named, in place of the program that ran it", () => {
  const error = { data: { message: `${process.execPath} timed out after 30000ms`, details: { command: "click" } } };
  correctFailure(error, { command: "batch", positionals: [], flags: {} });
  expect(error.data.message).toBe("`click` timed out after 30000ms");
});

test("a second recording is refused with a reason of its own", () => {
  const error = { data: { code: "INVALID_ARGS", message: "recording already in progress" } };
  correctFailure(error, { command: "record", positionals: ["start"], flags: {} });
  expect(error.data).toMatchObject({ code: "INVALID_ARGS", details: { reason: "already_recording" } });
});

test("a flow's screenshot gets a step's name only if no other step could have taken it", () => {
  const planned = ["first", "maybe?", "perhaps?", "last"].map((path) => ({ path, isSure: !path.endsWith("?") }));
  const namesOf = (...args) => matchScreenshots(...args).map((step) => step?.path);
  expect(namesOf(planned, 2, true)).toEqual(["first", "last"]);
  expect(namesOf(planned, 3, true)).toEqual(["first", undefined, "last"]);
  expect(namesOf(planned.slice(0, 1), 2, true)).toEqual([undefined, undefined]);
  expect(namesOf(planned, 2, false)).toEqual(["first", undefined]);
  expect(namesOf(planned.toSpliced(2, 1), 4, true)).toEqual(["first", "maybe?", "maybe?", "last"]);
});

test("with a home called /data, the host's own errors hide its files and not the device's", () => {
  const concealed = (message) => concealPathsOf(new Home("/data"))({ message }).message;
  expect(concealed("ENOENT: open '/data/engines/a.log'")).toBe("ENOENT: open '$SIMHOST_HOME/engines/a.log'");
  for (const text of ["No space on /data.", "/data/local/tmp/a.apk", "/sdcard/Android/data/logs", "/database/logs"])
    expect(concealed(text)).toBe(text);
});
