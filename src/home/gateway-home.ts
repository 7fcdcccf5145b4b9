/** A gateway has a home of its own inside SIMHOST_HOME, so that it shares no file with a host there. */

import { existsSync } from "node:fs";
import { type GatewayConfig, gatewaySettingsSchema } from "../contract/config.ts";
import { SimhostError } from "../contract/errors.ts";
import { type GatewayProtocol, gatewayProtocol } from "../contract/gateway-protocol.ts";
import { readIfPresent, writeJsonFile, writePrivateFile } from "../system/fs/files.ts";
import { randomId } from "../system/ids.ts";
import type { RpcClient } from "../system/rpc/client.ts";
import { CONFIG_VERSION } from "./config-file.ts";
import { connectTo } from "./connect.ts";
import { ensureCredentials } from "./install.ts";
import { Home } from "./paths.ts";
import { readSettings, type Settings } from "./settings-files.ts";

export function gatewayHomeIn(outer: Home): Home {
  return new Home(outer.path("gateway"));
}

export function installGateway(home: Home): void {
  ensureCredentials(home, "gateway");
  if (!existsSync(home.hostConfig))
    writeJsonFile(home.hostConfig, { version: CONFIG_VERSION, installId: randomId("gateway") });
}

export function connectGateway(home: Home, connectWaitMs = 0): RpcClient<GatewayProtocol> {
  return connectTo(home, "gateway", gatewayProtocol, "admin", connectWaitMs);
}

export function gatewaySettings(home: Home): Settings {
  return { command: "simhost gateway config", files: [{ path: home.hostConfig, schema: gatewaySettingsSchema }] };
}

export function readGatewayConfig(home: Home): GatewayConfig {
  return readSettings(gatewaySettingsSchema, home.hostConfig).settings;
}

/** The address may hold a password, so no message repeats any of it. */
export function databaseUrlFromEnvironment(): string | undefined {
  const typed = process.env.SIMHOST_DATABASE_URL?.trim().replace(/^(["'])(.*)\1$/, "$2");
  if (!typed) return undefined;
  const url = URL.parse(typed);
  // A `/`, `?` or `#` in a password ends the address early, and the rest would be quoted as the database's name.
  const isCutShort = url && !url.username && url.port !== "" && typed.includes("@");
  if (url && /^postgres(ql)?:$/.test(url.protocol) && !isCutShort && !`${url.pathname}${url.hash}`.includes("@"))
    return typed;
  throw new SimhostError(
    "invalid_config",
    "SIMHOST_DATABASE_URL is not the address of a PostgreSQL database.",
    "Write it as postgres://USER:PASSWORD@HOST:5432/DATABASE. In the password, write / as %2F, ? as %3F and # as %23.",
  );
}

/** A gateway that has used PostgreSQL goes on with it, since a start on SQLite would be one of another fleet. */
export function databaseUrlOf(home: Home): string | undefined {
  return databaseUrlFromEnvironment() ?? readIfPresent(home.databaseUrl)?.trim();
}

export function saveDatabaseUrl(home: Home, url: string): void {
  if (readIfPresent(home.databaseUrl)?.trim() !== url) writePrivateFile(home.databaseUrl, `${url}\n`);
}
