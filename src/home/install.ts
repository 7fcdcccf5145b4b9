import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { newToken } from "../contract/tokens.ts";
import { writePrivateFile } from "../system/fs/files.ts";
import { newWebhookSecret } from "../system/ids.ts";
import { CAPABILITIES, type Home, type Resident, SERVICES } from "./paths.ts";
import { ensureConfigFiles } from "./settings.ts";

function ensureSecret(path: string, make: () => string): void {
  if (!existsSync(path)) writePrivateFile(path, `${make()}\n`);
}

export function ensureCredentials(home: Home, service: Resident): void {
  for (const capability of CAPABILITIES[service])
    ensureSecret(home.credentialFile(service, capability), () => randomBytes(32).toString("hex"));
}

/** Makes whatever the home lacks and changes nothing that it has. The config comes last: it marks an install. */
export function install(home: Home): void {
  for (const service of SERVICES) ensureCredentials(home, service);
  ensureSecret(home.ownerToken, newToken);
  ensureSecret(home.webhookSecret, newWebhookSecret);
  ensureConfigFiles(home);
}
