/** What a page's events add to its console: in full for the lease's user, and with less for the evidence that teammates read. */

import * as z from "zod";
import type { CdpEvent } from "./cdp/browser.ts";

/** An object in the console is often the body of a request or an answer, so of its other fields evidence has only the names. */
const TELLING_FIELDS = ["name", "message", "code", "status", "statusText", "error"];

const valueSchema = z.object({
  type: z.string(),
  subtype: z.string().optional(),
  value: z.unknown().optional(),
  description: z.string().optional(),
  preview: z.object({ properties: z.array(z.object({ name: z.string(), value: z.string().optional() })) }).optional(),
});
type RemoteValue = z.infer<typeof valueSchema>;
const calledSchema = z.object({ type: z.string(), args: z.array(valueSchema) });
const thrownSchema = z.object({ text: z.string(), exception: valueSchema.optional() });
const loggedSchema = z.object({ level: z.string(), text: z.string(), url: z.string().optional() });

type Line = { level: string; text: string };

function plainText({ type, value, description }: RemoteValue): string {
  return description ?? (value === undefined ? type : String(value));
}

function fullText(remote: RemoteValue): string {
  const { subtype, preview } = remote;
  if (preview && subtype === "array") return `[${preview.properties.map(({ value }) => value).join(", ")}]`;
  if (!preview || subtype) return plainText(remote);
  return `{${preview.properties.map(({ name, value }) => `${name}: ${value}`).join(", ")}}`;
}

function guardedText(remote: RemoteValue): string {
  if (!remote.preview || remote.subtype) return plainText(remote);
  const fields = remote.preview.properties.map(({ name, value }) =>
    TELLING_FIELDS.includes(name) ? `${name}: ${value}` : name,
  );
  return `{${fields.join(", ")}}`;
}

function lineOf({ method, params }: CdpEvent, textOf: typeof fullText, levelOfThrown: string): Line | undefined {
  switch (method) {
    case "Runtime.consoleAPICalled": {
      const { type, args } = calledSchema.parse(params);
      return { level: type, text: args.map(textOf).join(" ") };
    }
    case "Runtime.exceptionThrown": {
      const { text, exception } = thrownSchema.parse(params.exceptionDetails);
      return { level: levelOfThrown, text: exception ? `${text} ${textOf(exception)}` : text };
    }
    case "Log.entryAdded": {
      const { level, text, url = "" } = loggedSchema.parse(params.entry);
      return { level, text: `${text} ${url}`.trim() };
    }
    default:
      return undefined;
  }
}

export function consoleLineOf(event: CdpEvent): Line | undefined {
  return lineOf(event, fullText, "error");
}

export function evidenceLineOf(event: CdpEvent): Line | undefined {
  const { method, params } = event;
  if (method === "Page.javascriptDialogOpening") return { level: "dialog", text: `${params.type}: ${params.message}` };
  return lineOf(event, guardedText, "uncaught");
}
