/** Connections through the HTTP proxy that the environment names. The proxy's password never leaves this file. */

/// <reference path="./undici-parts.d.ts" />

import { once } from "node:events";
import { type IncomingMessage, STATUS_CODES } from "node:http";
import { Agent } from "node:https";
import { isIP, isIPv6 } from "node:net";
import { unescape as decodeLeniently } from "node:querystring";
import type { Duplex } from "node:stream";
import { type ConnectionOptions, checkServerIdentity, connect, type TLSSocket } from "node:tls";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import { errorCode } from "../fs/files.ts";
import { type Outgoing, sendTo } from "./http.ts";
import { hostOf, proxyVariableFor, type Variable } from "./proxy-variables.ts";

/** Less than any caller waits, so that the error names the proxy. */
const TUNNEL_MS = 8000;
const IDLE_MS = 5000;

/** A failure of the proxy, and not of the server behind it. */
export class ProxyError extends SimhostError {}

export class HttpProxy {
  /** Such as "proxy http://proxy.example.com:3128 (from HTTPS_PROXY)". */
  readonly name: string;
  /** For `https` requests and WebSockets. It keeps tunnels open between requests. */
  readonly agent: Agent = new Agent({ keepAlive: true, timeout: IDLE_MS });
  readonly #url: URL;
  /** Without this, a proxy that speaks TLS would be expected to have the certificate of the `host` header. */
  readonly #ownName: { servername: string };
  readonly #variable: string;
  readonly #headers: Record<string, string>;

  constructor({ name, value }: Variable) {
    // People leave out the scheme, and leave `#`, `/` and `@` in a password unescaped.
    const [, scheme = "http://", credentials, address] = /^(\w+:\/\/)?(?:(.*)@)?(.*)$/s.exec(value) ?? [];
    const url = URL.parse(scheme + address);
    if (!url || !/^https?:$/.test(url.protocol)) {
      const hint = "Write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT. SOCKS proxies are not supported.";
      throw new ProxyError("invalid_config", `${name} is not the address of an HTTP proxy.`, hint);
    }
    const basic = credentials && Buffer.from(decodeLeniently(credentials.replace(/^[^:]*$/, "$&:"))).toString("base64");
    this.name = `proxy ${url.origin} (from ${name})`;
    this.#url = new URL(url.origin);
    this.#ownName = { servername: isIP(hostOf(url)) ? "" : url.hostname };
    this.#variable = name;
    this.#headers = basic ? { "proxy-authorization": `Basic ${basic}` } : {};
    this.agent.createConnection = (options, done): undefined => {
      this.#secured(options as ConnectionOptions).then(
        (socket) => done?.(null, socket),
        (error: Error) => done?.(error, undefined as never),
      );
    };
  }

  /** As `tls.connect`, through a tunnel. The proxy sees the host and the port, and nothing of what is sent. */
  async connectTls(options: ConnectionOptions): Promise<TLSSocket> {
    const { host = "", port } = options;
    const socket = await this.#tunnel(`${isIPv6(host) ? `[${host}]` : host}:${port}`);
    return connect({ servername: isIP(host) ? undefined : host, ...options, socket });
  }

  /** Node takes a handshake's unread bytes for an answer that nobody asked for, so a request gets its socket only afterwards. */
  async #secured(options: ConnectionOptions): Promise<TLSSocket> {
    const socket = await this.connectTls(options);
    const timer = setTimeout(() => socket.destroy(new Error(`no answer in ${TUNNEL_MS / 1000} s`)), TUNNEL_MS);
    await once(socket, "secureConnect").finally(() => clearTimeout(timer));
    return socket;
  }

  /** Hands a plain `http:` request to the proxy, because most proxies open tunnels only to port 443. */
  async forward(url: URL, options: Outgoing): Promise<IncomingMessage> {
    const response = await sendTo(this.#url, {
      ...options,
      path: url.origin + url.pathname + url.search,
      ...this.#ownName,
      headers: { ...options.headers, ...this.#headers, host: url.host },
    }).catch((error: unknown) => Promise.reject(this.#unreachable(url.host, error)));
    if (response.statusCode !== 407) return response;
    response.destroy();
    throw this.#refusal(url.host, 407);
  }

  async #tunnel(target: string): Promise<Duplex> {
    const [{ default: Client }, { default: askForTunnel }] = await Promise.all([
      import("undici/lib/dispatcher/client.js"),
      import("undici/lib/api/api-connect.js"),
    ]);
    const proxyHost = hostOf(this.#url);
    const client = new Client(this.#url, {
      allowH2: false,
      connectTimeout: TUNNEL_MS,
      // undici ignores an empty `servername`, which is what a proxy that is named by its address has.
      connect: { checkServerIdentity: (_name, shown): Error | undefined => checkServerIdentity(proxyHost, shown) },
    });
    const timer = setTimeout(() => void client.destroy(new Error(`no answer in ${TUNNEL_MS / 1000} s`)), TUNNEL_MS);
    try {
      const { statusCode, socket } = await askForTunnel
        .call(client, {
          path: target,
          headers: { ...this.#headers, host: target, "proxy-connection": "keep-alive" },
          ...this.#ownName,
        })
        .catch((error: unknown) => Promise.reject(this.#unreachable(target, error)));
      socket.on("error", () => undefined);
      if (statusCode >= 200 && statusCode < 300) return socket;
      socket.destroy();
      throw this.#refusal(target, statusCode);
    } finally {
      clearTimeout(timer);
      void client.destroy();
    }
  }

  #unreachable(target: string, error: unknown): ProxyError {
    const message = `The connection to the ${this.name} failed: ${messageOf(error) || errorCode(error)}.`;
    return new ProxyError("host_unreachable", message, `Check ${this.#variable}. ${howToBypass(target)}`);
  }

  /** A refusal is final, because repeating a wrong password can lock the user's account. */
  #refusal(target: string, status: number): ProxyError {
    const answer = `HTTP ${status} ${STATUS_CODES[status] ?? ""}`.trim();
    if (status >= 500 || status === 429) {
      const hint = `Check that the server is running. ${howToBypass(target)}`;
      return new ProxyError("host_unreachable", `The ${this.name} could not reach ${target}: ${answer}.`, hint);
    }
    // tinyproxy answers a wrong password with 401.
    const hint =
      status === 407 || status === 401
        ? `Check the user name and password in ${this.#variable}, as in http://USER:PASSWORD@HOST:PORT.`
        : `Ask the proxy's administrator to allow ${target}. ${howToBypass(target)}`;
    return new ProxyError("proxy_refused", `The ${this.name} refused a connection to ${target}: ${answer}.`, hint);
  }
}

function howToBypass(target: string): string {
  return `To connect without the proxy, add ${target.replace(/:\d+$/, "")} to NO_PROXY.`;
}

const known = new Map<string, HttpProxy>();

/** Undefined if the URL is to be reached directly. */
export function proxyFor(url: string | URL, env: NodeJS.ProcessEnv = process.env): HttpProxy | undefined {
  const variable = proxyVariableFor(new URL(url), env);
  if (!variable) return undefined;
  const key = `${variable.name}=${variable.value}`;
  if (!known.has(key)) known.set(key, new HttpProxy(variable));
  return known.get(key);
}

/** As `sendTo`, through the proxy if there is one. */
export function sendThrough(proxy: HttpProxy | undefined, url: URL, outgoing: Outgoing): Promise<IncomingMessage> {
  if (!proxy) return sendTo(url, outgoing);
  return url.protocol === "https:" ? sendTo(url, { ...outgoing, agent: proxy.agent }) : proxy.forward(url, outgoing);
}
