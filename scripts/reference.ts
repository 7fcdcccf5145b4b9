/** Writes docs/reference.md from the commands and the settings' schemas. With --check, it fails if that is stale. */
import { readFileSync, writeFileSync } from "node:fs";
import type { Command } from "commander";
import * as z from "zod";
import { buildProgram } from "../src/cli/program.ts";
import { allocatorSettingsSchema, hostSettingsSchema } from "../src/contract/config.ts";

type Schema = z.core.JSONSchema.JSONSchema;

const page = new URL("../docs/reference.md", import.meta.url);

function describeCommand(command: Command, path: string): string[] {
  let help = "";
  command.configureHelp({ helpWidth: 110 }).configureOutput({
    getOutHasColors: () => false,
    writeOut: (text) => {
      help += text;
    },
  });
  command.outputHelp();
  const own = `### ${path}\n\n\`\`\`text\n${help
    .replace(/^ +-h, --help.*\n|^ +help \[command\].*\n/gm, "")
    .replace(/\nOptions:\n(?! )/, "")
    .trim()}\n\`\`\``;
  return [own, ...command.commands.flatMap((child) => describeCommand(child, `${path} ${child.name()}`))];
}

function describeValues(schema: Schema): string {
  const { anyOf, type, items, minimum, maximum = Number.MAX_SAFE_INTEGER, maxItems } = schema;
  if (anyOf) return anyOf.map(describeValues).join(", or ");
  if (schema.enum) return schema.enum.map((value) => `\`${value}\``).join(", ");
  if (type === "array") return `list${maxItems ? ` (up to ${maxItems})` : ""} of ${describeValues(items as Schema)}`;
  if (type === "object") return `\`{${Object.keys(schema.properties ?? {}).join(", ")}}\``;
  const kind = [type].flat().join(", or ");
  return `${kind}${minimum === undefined ? "" : ` from ${minimum}`}${maximum < Number.MAX_SAFE_INTEGER ? ` to ${maximum}` : ""}`;
}

function settingRows(schema: Schema, path: string[] = []): string[] {
  if (schema.properties)
    return Object.entries(schema.properties).flatMap(([name, field]) => settingRows(field as Schema, [...path, name]));
  const fallback = schema.default === undefined ? "by the machine's size" : `\`${JSON.stringify(schema.default)}\``;
  return [`| \`${path.join(".")}\` | ${describeValues(schema)} | ${fallback} |`];
}

const settings = [hostSettingsSchema, allocatorSettingsSchema].flatMap((schema) =>
  settingRows(z.toJSONSchema(schema, { io: "input" })),
);
const text = `# Reference

\`npm run reference\` writes this page from the code.

## Settings

[Configuration](configuration.md) says what they mean.

| Setting | Takes | Default |
| --- | --- | --- |
${settings.join("\n")}

## Commands

${describeCommand(await buildProgram(() => async () => undefined), "simhost").join("\n\n")}
`;

if (!process.argv.includes("--check")) writeFileSync(page, text);
else if (readFileSync(page, "utf8") !== text) {
  console.error("docs/reference.md is stale. Run `npm run reference`.");
  process.exit(1);
}
