/**
 * Much of the way to a first page is code that has never run, here and in the browser. So a warm device goes that way
 * before it has a user, as a tool would. It loads pages only in a context of its own, which takes all that they stored with it.
 */

import { EventEmitter, once } from "node:events";
import type { Duplex } from "node:stream";
import { SimhostError } from "../../contract/errors.ts";
import { STREAM_LIMITS } from "../../contract/streams.ts";
import { forEachLine } from "../../system/net/lines.ts";
import type { Request } from "../streams/own-relay.ts";
import type { CdpReply, Params } from "./cdp/browser.ts";

const FORM =
  '<!doctype html><meta name="viewport" content="width=device-width"><h1>A page</h1><input><button>Go</button>';
const ANSWER = `HTTP/1.1 200 OK\r\nconnection: close\r\ncache-control: no-store\r\ncontent-type: text/html\r\n\r\n${FORM}`;
const NOTHING = "nothing";
const NO_CONTENT = "HTTP/1.1 204 No Content\r\nconnection: close\r\ncache-control: no-store\r\n\r\n";
const PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))";

/** `port` is one that this process listens on, so even a load that outlasts the stream reaches no other program. */
type Stage = { pageId: string | undefined; port: number; signal: AbortSignal };

type Message = CdpReply & { id?: number; method?: string };

/** A debugging client. It emits each event by its name, and each reply by its id. */
class Tool extends EventEmitter {
  readonly #connection: Duplex;
  readonly #signal: AbortSignal;
  #lastId = 0;

  constructor(connection: Duplex, signal: AbortSignal) {
    super();
    [this.#connection, this.#signal] = [connection, signal];
    forEachLine(connection, STREAM_LIMITS.messageBytes, async (line) => {
      const message: Message = JSON.parse(line);
      this.emit(String(message.id ?? message.method), message);
    }).catch(() => undefined);
  }

  async next(name: string): Promise<Message> {
    return (await once(this, name, { signal: this.#signal }))[0];
  }

  async call(method: string, params: Params = {}, sessionId?: unknown): Promise<Params> {
    this.#connection.write(`${JSON.stringify({ id: ++this.#lastId, method, params, sessionId })}\n`);
    const { result = {}, error } = await this.next(String(this.#lastId));
    const problem = error?.message ?? result.errorText;
    if (problem) throw new SimhostError("browser_refused", `${method}: ${problem}`);
    return result;
  }

  async attach(targetId: unknown): Promise<unknown> {
    const { sessionId } = await this.call("Target.attachToTarget", { targetId, flatten: true });
    const domains = ["Page", "Log", "Runtime", "Network"];
    await Promise.all(domains.map((domain) => this.call(`${domain}.enable`, {}, sessionId)));
    return sessionId;
  }
}

async function serveForm(request: Request, port: number): Promise<void> {
  const answer = async (path: string): Promise<void> => {
    const connection = await request(path);
    connection.once("data", (head) =>
      connection.end(String(head).startsWith(`GET /${NOTHING} `) ? NO_CONTENT : ANSWER),
    );
  };
  forEachLine(await request(`/reverse/${port}`), 100, (dial) => answer(`/reversed/${dial}`)).catch(() => undefined);
  answer(`/reversed-ahead/${port}`).catch(() => undefined);
}

export async function rehearse(request: Request, { pageId, port, signal }: Stage): Promise<void> {
  const [tool, url] = [new Tool(await request("/cdp"), signal), `http://localhost:${port}/`];
  await serveForm(request, port);

  const { browserContextId } = await tool.call("Target.createBrowserContext", { disposeOnDetach: true });
  await tool.call("Browser.setDownloadBehavior", { behavior: "deny", browserContextId });
  await tool.call("Target.setAutoAttach", { autoAttach: false, waitForDebuggerOnStart: false, flatten: true });
  const { targetId } = await tool.call("Target.createTarget", { url: "about:blank", browserContextId });
  const ownPage = await tool.attach(targetId);
  // The first load has the code compiled, and the second teaches it the shapes of its data.
  for (const path of ["first", "second"])
    await Promise.all([tool.next("Page.loadEventFired"), tool.call("Page.navigate", { url: url + path }, ownPage)]);
  await tool.call("Target.disposeBrowserContext", { browserContextId });

  // The user's page has a renderer, and its context a cache and a cookie store, that the other's load did not touch.
  const usersPage = await tool.attach(pageId);
  await tool.call("Page.setDocumentContent", { frameId: pageId, html: FORM }, usersPage);
  await tool.call("Runtime.evaluate", { expression: PAINTED, awaitPromise: true }, usersPage);
  await tool.call("Page.createIsolatedWorld", { frameId: pageId }, usersPage);
  // A page that it loads, even in a frame, would tie that renderer to one site. With no content, the browser gives the load up.
  await tool.call("Page.navigate", { url: url + NOTHING }, usersPage).catch(() => signal.throwIfAborted());
}
