#!/usr/bin/env node
// The usual case imports nothing, since each built-in module would add to every command's start.
const main = new URL("../dist/programs/cli.js", import.meta.url);
const isUsual = Number.parseInt(process.versions.node, 10) >= 24 && !process.env.SIMHOST_LAUNCHER_PID;

if (isUsual && process.getBuiltinModule("node:fs").existsSync(main)) await import(main.href);
else await (await import("./node24.js")).launch(new URL(import.meta.url), main);
