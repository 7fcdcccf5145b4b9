/** A device's own process. It outlives restarts and updates of the host, and so do the connections that it carries. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DEVICE_PROCESS_FILES } from "../contract/device-files.ts";
import type { Launch } from "../contract/device-launch.ts";
import { startChromium } from "./web/chromium.ts";

// Only the browser that `doctor` tries has a channel to its parent. Nothing records it, so it must end with that parent.
if (process.connected === false) process.exit(1);
process.once("disconnect", () => process.exit(1));

const [dir = ""] = process.argv.slice(2);
// Our parent has just written it.
const launch: Launch = JSON.parse(readFileSync(join(dir, DEVICE_PROCESS_FILES.launch), "utf8"));

// Loading the rest takes a third as long as the browser's start, so that start comes first.
const started = launch.platform === "web" ? { ...launch, chromium: await startChromium(launch) } : launch;
await import("./uncompiled-schemas.ts");
await (await import("./serve.ts")).serveDevice(started, dir);
