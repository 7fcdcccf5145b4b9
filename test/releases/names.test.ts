import { globSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { describe, expect, onTestFinished, test } from "vitest";
import { buildProgram } from "../../src/cli/program.ts";
import { BASE_ENV, ROOT, SIMHOST } from "../support/commands.ts";
import { hostOn, RELEASES } from "./recorded.ts";

const read = (file) => readFileSync(join(ROOT, file), "utf8");
const missing = (names, present) => names.filter((name) => !present.includes(name));

const program = buildProgram();

/** What is gone of a command, such as `simhost tokens create`, and its flags. */
function missingOf(words, flags) {
  const command = words
    .split(" ")
    .slice(1)
    .reduce((parent, name) => parent?.commands.find((one) => [one.name(), ...one.aliases()].includes(name)), program);
  if (!command) return [words];
  const listed = command.helpInformation().match(/(?<=^ {2}(?:-\w, )?)--?[\w-]+/gm) ?? [];
  return missing(flags, listed).map((flag) => `${words} ${flag}`);
}

describe.each(RELEASES)("what the docs of release $title show still exists", (release) => {
  const { names, answers } = release;
  const host = hostOn(release);

  test("commands and flags", () => {
    expect(Object.entries(names.commands).flatMap(([words, flags]) => missingOf(words, flags))).toEqual([]);
  });

  test("settings", async () => {
    const settings = await host.json("config", "get");
    for (const key of names.settings) expect(settings).toHaveProperty(key);
  });

  test("routes", async () => {
    const { paths } = (await host.http("GET", "/v1/openapi.json")).body;
    const unnamed = (path) => path.replace(/:\w+|\{\w+\}|(?<=\/)[A-Z]+/g, "*");
    const described = Object.entries(paths).flatMap(([path, methods]) =>
      Object.keys(methods).map((method) => `${method.toUpperCase()} ${unnamed(path)}`),
    );
    // The schema leaves out a few, such as a download, and those must answer.
    for (const route of missing(names.routes.map(unnamed), described)) {
      const [method, path] = route.replace("*", answers.artifacts.artifacts[0].id).split(" ");
      expect((await host.http(method, path)).status, route).toBe(200);
    }
  });

  // This catches only a name that is gone from all shipped programs. What each one does is tested with its feature.
  test("environment variables", () => {
    const shipped = globSync(["bin/*.js", "dist/programs/**/*.js"], { cwd: ROOT }).map(read).join("\n");
    expect(missing(names.variables, shipped.match(/\b[A-Z]+_[A-Z_]+\b/g))).toEqual([]);
  });

  test("MCP tools", async () => {
    const agent = new Client({ name: "agent", version: "1" });
    const env = { ...BASE_ENV, ...host.env };
    await agent.connect(new StdioClientTransport({ command: process.execPath, args: [SIMHOST, "mcp"], env }));
    onTestFinished(() => agent.close());
    const tools = (await agent.listTools()).tools.map(({ name }) => name);
    expect(missing(names.mcpTools, tools)).toEqual([]);
  });

  test("the SDK's exports, types and methods", () => {
    const sdk = createRequire(join(ROOT, "package.json"))("simhost");
    const declarations = read(JSON.parse(read("package.json")).exports["."].types);
    const types = declarations.match(/(?<=export (?:type )?\{[^}]*)\w+/g);
    expect(missing(names.sdkExports, Object.keys(sdk))).toEqual([]);
    expect(missing(names.sdkTypes, types)).toEqual([]);
    expect(names.sdkMethods.filter((name) => typeof sdk.Simhost.prototype[name] !== "function")).toEqual([]);
  });
});
