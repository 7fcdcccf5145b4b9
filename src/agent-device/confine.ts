/** Rewrites a client's command so that it says nothing of who is asking, and can reach only the leased device. */
import * as z from "zod";
import type { DeviceAccess } from "../contract/device.ts";
import { SimhostError } from "../contract/errors.ts";
import { listOfAtMost, parseInput, textOf } from "../contract/parse.ts";
import { FROM_SOURCE, INSTALLS, requireForwarded, unsupported } from "./commands.ts";
import { type Fields, type Step, type StockCommand, stepSchema } from "./wire.ts";

/** Each engine has one session. */
export const ENGINE_SESSION = "lease";
export const WEB_DEVICE_ID = "agent-browser-chrome";

const DEFAULT_PREPARE_MS = 240_000;

const DROPPED_FIELDS = new Set(
  `tenant tenantId runId clientId deviceKey session sessionIsolation sessionLock lockPolicy lockPlatform token
   platform target device udid serial osVersion imageTag physical iosSimulatorDeviceSet androidDeviceAllowlist
   shardAll shardSplit shutdown stateDir remoteConfig config`.split(/\s+/),
);
const DROPPED_PREFIXES = /^(lease|provider|aws|daemon)/;
const KEPT_META = ["requestId", "debug", "includeCost", "responseLevel", "requestProgress", "clientArtifactPaths"];
const batchSchema = listOfAtMost(1000).pipe(z.array(stepSchema));

/** In `input`, a `target` that is not a string is the element to act on. */
function isDropped(name: string, value: unknown): boolean {
  if (name === "target") return typeof value === "string";
  return DROPPED_FIELDS.has(name) || DROPPED_PREFIXES.test(name);
}

function strip(fields: Fields): Fields {
  return Object.fromEntries(Object.entries(fields).filter(([name, value]) => !isDropped(name, value)));
}

function selectorsFor({ platform, id }: DeviceAccess): Fields {
  return { web: { platform }, ios: { platform, udid: id }, android: { platform, serial: id } }[platform];
}

/** A browser would show its own settings as readily as a site, and a simulator shares the host's files. */
function requireSafeUrls({ command, positionals, flags, input, runtime }: Step, isWeb: boolean): void {
  const opened = command === "open" ? [...positionals, input?.app, input?.url] : [];
  for (const url of [...opened, flags.launchUrl, input?.launchUrl, runtime?.launchUrl]) {
    const isSafe =
      typeof url === "string" && (isWeb ? /^https?:\/\//i.test(url) : URL.parse(url)?.protocol !== "file:");
    if (url === undefined || isSafe) continue;
    const rule = isWeb
      ? "A web device opens only http:// and https:// URLs, not"
      : "A device may not open the host's files, such as";
    throw new SimhostError(
      "invalid_request",
      `${rule} ${JSON.stringify(url).slice(0, 200)}.`,
      "Give a whole http(s) URL.",
    );
  }
}

/** Throws for a step that may not run on the platform, without needing a device. */
export function checkStep(step: Step, platform: DeviceAccess["platform"]): void {
  requireForwarded(step.command);
  if (platform === "web" && INSTALLS.includes(step.command))
    throw unsupported("apps on web devices", "Use `open URL`.");
  requireSafeUrls(step, platform === "web");
}

/** The steps of a batch. Any other command is its own only step. */
export function stepsOf(request: Step): Step[] {
  if (request.command !== "batch") return [request];
  return parseInput(batchSchema, request.flags.batchSteps, "batch");
}

function confineStep(step: Step, access: DeviceAccess, insideBatch: boolean): Step {
  checkStep(step, access.platform);
  const { command, positionals, input, runtime } = step;
  const { batchSteps: _batchSteps, ...flags } = strip(step.flags);
  if (command === "batch") {
    if (insideBatch) throw unsupported("a batch inside a batch", "List the steps in one batch.");
    flags.batchSteps = stepsOf(step).map((inner) => confineStep(inner, access, true));
  }
  // An engine whose `prepare` times out deletes the runner build that all leases share.
  if (command === "prepare" && Number(textOf(flags.timeoutMs)) < DEFAULT_PREPARE_MS) delete flags.timeoutMs;
  const selectors = selectorsFor(access);
  // To a suite, a platform is a filter that skips each script whose header names none.
  if (command === "test" && step.flags.platform === undefined && access.platform !== "web") delete selectors.platform;
  return {
    command,
    positionals,
    flags: { ...flags, ...selectors },
    input: input && strip(input),
    runtime: runtime && strip(runtime),
  };
}

/** `uploadedArtifactId` is the engine's own id for an app that we have handed it. */
export function confine(request: StockCommand, access: DeviceAccess, uploadedArtifactId?: string): StockCommand {
  const meta = Object.fromEntries(KEPT_META.map((name) => [name, request.meta[name]]));
  const step = confineStep(request, access, false);
  // The engine installs the app that it was handed. The command's options may repeat the source's secrets.
  const isFromSource = request.command === FROM_SOURCE.name;
  if (isFromSource) meta.installSource = { kind: "path", path: "app" };
  return {
    ...(isFromSource ? { command: FROM_SOURCE.onTheWire, positionals: [], flags: selectorsFor(access) } : step),
    session: ENGINE_SESSION,
    meta: { ...meta, uploadedArtifactId, sessionExplicit: true },
  };
}

/** The confined command as the JSON-RPC call that its engine gets. */
export function commandBody(request: StockCommand, access: DeviceAccess, uploadedArtifactId?: string): string {
  return JSON.stringify({
    jsonrpc: "2.0",
    id: 1,
    method: "agent_device.command",
    params: confine(request, access, uploadedArtifactId),
  });
}
