/** What simhost and its peers have in common, as the benchmark uses them. */
import { browserArguments, findBrowser, runsAsRoot } from "../../src/drivers/web/browser.ts";
import { WEB_MODELS, type WebModel } from "../../src/drivers/web/models.ts";
import { PIXEL } from "../host.ts";

/** One user's browser, with the site's page loaded. Disposing of it releases it. */
export type Session = AsyncDisposable & { evaluate(expression: string): Promise<unknown> };

/** A running server. */
export type Contender = AsyncDisposable & {
  /** Each of its processes names this folder, in an argument or a variable. */
  dir: string;
  /** Waits for a free slot, if there is none. */
  open(): Promise<Session>;
  /** The same client on the same browser, with no server between them. */
  openDirectly(): Promise<Session>;
  /** For each process that all sessions share: kills it, and returns once the server runs again. */
  crashes: Record<string, () => Promise<unknown>>;
  /** Kills the process that drives the browser of one session, if sessions have such a process. */
  crashOneDriver?: () => Promise<unknown>;
};

export type Setting = { scratch: string; sitePort: number; slots: number };

export function siteUrl({ sitePort }: Setting): string {
  return `http://localhost:${sitePort}/`;
}

/** The host's own browser and phone, and those of its flags that make Chromium start sooner. */
export function sameBrowser(): { path: string; model: WebModel; flags: string[] } {
  const model = WEB_MODELS.find(({ name }) => name === PIXEL.deviceType);
  if (!model) throw new Error("There is no such model");
  const all = browserArguments({ model, version: "1", profileDir: "", asRoot: runsAsRoot() });
  return { path: findBrowser(null), model, flags: all.filter((flag) => /^--(headless|disable-|no-)/.test(flag)) };
}
