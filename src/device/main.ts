/** A device's own process. It outlives restarts and updates of the host, and so do the connections that it carries. */

import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import type { Launch } from "../contract/device-launch.ts";
import { startChromium } from "./web/chromium.ts";

// Only the browser that `doctor` tries has a channel to its parent. Nothing records it, so it must end with that parent.
if (process.connected === false) process.exit(1);
process.once("disconnect", () => process.exit(1));

const [launchFile = ""] = process.argv.slice(2);
// Our parent, which is of this release, has just written it.
const launch: Launch = JSON.parse(readFileSync(launchFile, "utf8"));

// Loading the rest takes a third as long as the browser's start, so that start comes first.
const started = launch.platform === "web" ? { ...launch, chromium: await startChromium(launch) } : launch;
await (await import("./serve.ts")).serveDevice(started, dirname(launchFile));
