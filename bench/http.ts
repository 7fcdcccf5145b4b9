import { once } from "node:events";
import { Agent, type IncomingMessage, request } from "node:http";
import { Agent as TlsAgent, request as tlsRequest } from "node:https";
import type { Readable } from "node:stream";
import { readBody } from "../src/system/net/http.ts";

type Body = string | (() => Readable);

/** A client on connections that it keeps open. Every side of a comparison is reached through one of these. */
export class Client {
  readonly #url: string;
  readonly #token: string;
  readonly #agent: Agent;

  constructor(url: string, token: string, ca?: string) {
    this.#url = url;
    this.#token = token;
    this.#agent = ca ? new TlsAgent({ keepAlive: true, ca }) : new Agent({ keepAlive: true });
  }

  async open(method: string, path: string, body?: Body, extra: Record<string, string> = {}): Promise<IncomingMessage> {
    const type = typeof body === "string" ? "application/json" : "application/octet-stream";
    const headers = { authorization: `Bearer ${this.#token}`, ...(body && { "content-type": type }), ...extra };
    const opening = this.#agent instanceof TlsAgent ? tlsRequest : request;
    const outgoing = opening(this.#url + path, { method, headers, agent: this.#agent, timeout: 300_000 });
    if (typeof body === "function") body().pipe(outgoing);
    else outgoing.end(body);
    return (await once(outgoing, "response"))[0];
  }

  /** Throws unless the answer is a 200, so that no failure is timed as a success. */
  async text(method: string, path: string, body?: Body, extra?: Record<string, string>): Promise<string> {
    const response = await this.open(method, path, body, extra);
    const text = await readBody(response, 2 ** 26);
    if (response.statusCode !== 200) throw new Error(`${method} ${path} answered ${response.statusCode}: ${text}`);
    return text;
  }

  command(session: string, command: string, ...positionals: string[]): Promise<string> {
    const params = { session, command, positionals, flags: { platform: "web" }, meta: { sessionExplicit: true } };
    return this.text("POST", "/rpc", JSON.stringify({ jsonrpc: "2.0", id: 1, method: "agent_device.command", params }));
  }

  close(): void {
    this.#agent.destroy();
  }
}
