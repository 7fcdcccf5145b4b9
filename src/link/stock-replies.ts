import { Readable } from "node:stream";
import { MAX_COMMAND_REPLY_BYTES } from "../contract/daemon-protocol.ts";
import { tryParseJson } from "../contract/parse.ts";
import type { Body, Reply } from "../system/net/dispatch.ts";
import { readBody } from "../system/net/http.ts";
import { readLines } from "../system/net/lines.ts";
import type { Names } from "./names.ts";

const LINE_OF_AN_ERROR = '{"type":"response","response":{"error"';

function renamed(names: Names, json: string): string {
  const value = tryParseJson(json);
  return value === undefined ? json : JSON.stringify(names.forFleet(value));
}

async function* renamedLines(names: Names, body: Body): AsyncGenerator<string> {
  for await (const line of readLines(body, MAX_COMMAND_REPLY_BYTES))
    yield `${line.startsWith(LINE_OF_AN_ERROR) ? renamed(names, line) : line}\n`;
}

/** Only an error names users, so every other reply passes unread. */
export async function stockReplyForFleet(names: Names, reply: Reply): Promise<Reply> {
  const { statusCode, body } = reply;
  const hasLines = reply.headers["content-type"] === "application/x-ndjson";
  if (statusCode < 400 && !hasLines) return reply;
  const text = hasLines ? renamedLines(names, body) : [renamed(names, await readBody(body, MAX_COMMAND_REPLY_BYTES))];
  const headers = { ...reply.headers, "content-length": undefined };
  return { statusCode, headers, body: Readable.from(text, { objectMode: false }) };
}
