/**
 * Writes docs/reference.md from the commands, and the values and defaults in docs/settings.md from the settings' schemas.
 * With --check, it writes nothing and fails if either page is stale.
 */
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import type { Command } from "commander";
import * as z from "zod";
import { buildProgram } from "../src/cli/program.ts";
import { allocatorSettingsSchema, hostSettingsSchema } from "../src/contract/config.ts";

type Schema = z.core.JSONSchema.JSONSchema;
type Setting = { key: string; schema: Schema };

const GIB = 2 ** 30;

function describeCommand(command: Command, path: string): string[] {
  let help = "";
  command.configureHelp({ helpWidth: 110 }).configureOutput({
    getOutHasColors: () => false,
    writeOut: (text) => {
      help += text;
    },
  });
  command.outputHelp();
  const own = `## ${path}\n\n\`\`\`text\n${help
    .replace(/^ +-h, --help.*\n|^ +help \[command\].*\n/gm, "")
    .replace(/\nOptions:\n(?! )/, "")
    .trim()}\n\`\`\``;
  return [own, ...command.commands.flatMap((child) => describeCommand(child, `${path} ${child.name()}`))];
}

function describeValues(schema: Schema): string {
  const { anyOf, type, items, minimum, maximum = Number.MAX_SAFE_INTEGER, maxItems } = schema;
  if (anyOf) return [...new Set(anyOf.map(describeValues))].join(", or ");
  if (schema.enum) return schema.enum.map((value) => `\`${value}\``).join(", ");
  if (type === "array") return `list${maxItems ? ` (up to ${maxItems})` : ""} of ${describeValues(items as Schema)}`;
  if (type === "object") return `\`{${Object.keys(schema.properties ?? {}).join(", ")}}\``;
  const kind = [type].flat().join(", or ");
  if (minimum === undefined) return kind;
  return `${kind}, ${minimum} ${maximum < Number.MAX_SAFE_INTEGER ? `to ${maximum}` : "or more"}`;
}

/** Undefined if the default is worked out at run time, which the page then describes in words. */
function describeDefault({ key, schema }: Setting): string | undefined {
  if (schema.default === undefined || schema.default === null) return undefined;
  const value = `\`${JSON.stringify(schema.default)}\``;
  return key.includes("Bytes") ? `${value} (${Number(schema.default) / GIB} GiB)` : value;
}

function settingsOf(schema: Schema, path: string[] = []): Setting[] {
  if (!schema.properties) return [{ key: path.join("."), schema }];
  return Object.entries(schema.properties).flatMap(([name, field]) => settingsOf(field as Schema, [...path, name]));
}

/** The meanings are written by hand. Each setting must have exactly one row. */
function settingsPage(): string {
  const settings = [hostSettingsSchema, allocatorSettingsSchema].flatMap((schema) =>
    settingsOf(z.toJSONSchema(schema, { io: "input" })),
  );
  const listed: string[] = [];
  const page = readFileSync(new URL("../docs/settings.md", import.meta.url), "utf8").replace(
    /^\| `([\w.]+)` \| (.*) \| .* \| (.*) \|$/gm,
    (row, key: string, meaning: string, inWords: string) => {
      listed.push(key);
      const setting = settings.find((one) => one.key === key);
      return setting
        ? `| \`${key}\` | ${meaning} | ${describeValues(setting.schema)} | ${describeDefault(setting) ?? inWords} |`
        : row;
    },
  );
  assert.deepEqual(
    listed.sort(),
    settings.map(({ key }) => key).sort(),
    "docs/settings.md must list each setting once",
  );
  return page;
}

function commandsPage(): string {
  return `# Command reference

This page has the \`--help\` text of every command. \`npm run reference\` generates it.
The settings are in [Settings](settings.md).

${describeCommand(buildProgram(), "simhost").join("\n\n")}
`;
}

const pages = { "docs/reference.md": commandsPage(), "docs/settings.md": settingsPage() };

for (const [path, text] of Object.entries(pages)) {
  const file = new URL(`../${path}`, import.meta.url);
  if (!process.argv.includes("--check")) writeFileSync(file, text);
  else if (readFileSync(file, "utf8") !== text) {
    console.error(`${path} is stale. Run \`npm run reference\`.`);
    process.exitCode = 1;
  }
}
