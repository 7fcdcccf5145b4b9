/** The console's static files, which are the only thing besides `/health` that needs no token. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DEVICE_PAGE_ROUTE } from "../../contract/console.ts";
import { RELEASE_ROOT } from "../../home/release.ts";
import type { App } from "./app.ts";

const FILES = {
  "/": ["console.html", "text/html"],
  "/usage": ["console.html", "text/html"],
  "/hosts": ["console.html", "text/html"],
  [DEVICE_PAGE_ROUTE]: ["console.html", "text/html"],
  "/console/console.js": ["console.js", "text/javascript"],
  "/console/console.css": ["console.css", "text/css"],
} as const;

export const CONSOLE_PATHS: readonly string[] = Object.keys(FILES);

/** Only our own script and style, and requests only to this host. No text can become markup. */
const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  "img-src blob: data:",
  "media-src blob:",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join("; ");

export function addConsoleRoutes(app: App): void {
  for (const [path, [name, type]] of Object.entries(FILES)) {
    const headers = {
      "content-type": `${type}; charset=utf-8`,
      "content-security-policy": POLICY,
      "x-content-type-options": "nosniff",
      "cache-control": "no-cache",
    };
    const content = readFileSync(join(RELEASE_ROOT, "dist", "programs", name));
    app.get(path, { schema: { hide: true } }, (_request, reply) => reply.headers(headers).send(content));
  }
}
