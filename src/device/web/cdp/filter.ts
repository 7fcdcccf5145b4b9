/** What a remote user may ask of the browser. Nothing that passes names a file, a folder or a proxy of the host. */

import * as z from "zod";
import { SimhostError } from "../../../contract/errors.ts";
import { describeIssues } from "../../../contract/parse.ts";
import type { Uploads } from "../uploads.ts";
import { PLAIN_METHODS } from "./allowed-methods.ts";
import type { Params } from "./browser.ts";
import type { ClientDownloads } from "./downloads.ts";

export type Files = { uploads: Pick<Uploads, "pathOf">; downloads: Pick<ClientDownloads, "folderFor"> };

/** The browser gets the parsed form, so it cannot read the address differently. */
const webUrl = z.string().transform((text, context) => {
  const url = URL.parse(text);
  if (url && /^(https?:|data:|about:blank($|[?#]))/.test(url.href)) return url.href;
  context.addIssue("must be a whole http:, https: or data: address, or about:blank");
  return z.NEVER;
});

const flatten = z.literal(true, "must be true");
const noProxy = z.literal("", "a web device always uses the host's own proxy").nullish();

/** The camera and the microphone are Chromium's fake ones, and a headless browser has a clipboard of its own. */
const PERMISSION_TYPES = `audioCapture backgroundFetch backgroundSync clipboardReadWrite clipboardSanitizedWrite
  durableStorage geolocation keyboardLock localNetwork localNetworkAccess loopbackNetwork notifications paymentHandler
  periodicBackgroundSync pointerLock sensors storageAccess topLevelStorageAccess videoCapture wakeLockScreen`;
/** The same permissions, as the web's own API names them. */
const PERMISSION_NAMES = `microphone background-fetch background-sync clipboard-read clipboard-write persistent-storage
  geolocation keyboard-lock local-network local-network-access loopback-network notifications push payment-handler
  periodic-background-sync pointer-lock accelerometer ambient-light-sensor gyroscope magnetometer storage-access
  top-level-storage-access camera screen-wake-lock`;
const NOT_GRANTED = "that permission would reach the host's own screen, fonts or hardware";

/** Keeps the named parameters as they are. A schema drops every parameter that it does not name. */
function kept(names: string): Record<string, z.ZodOptional<z.ZodUnknown>> {
  return Object.fromEntries(names.split(" ").map((name) => [name, z.unknown().optional()]));
}

function notUploaded(): never {
  const hint = "Connect to SIMHOST_CDP_URL, which sends the file from your machine.";
  throw new SimhostError("forbidden", "A page can be given only a file that was uploaded for this lease.", hint);
}

type Rule = (params: Params, files: Files) => Params;

function rule<T extends Params>(schema: z.ZodType<T>, rewrite?: (params: T, files: Files) => Params): Rule {
  return (params, files) => {
    const { data, error } = schema.safeParse(params);
    if (error) throw new SimhostError("forbidden", `${describeIssues(error.issues)}.`);
    return rewrite ? rewrite(data, files) : data;
  };
}

const RULES: Record<string, Rule> = {
  "Page.navigate": rule(z.object({ url: webUrl, ...kept("referrer transitionType frameId referrerPolicy") })),
  "Target.createTarget": rule(
    z.object({
      url: z.preprocess((url) => url || "about:blank", webUrl),
      ...kept("left top width height windowState browserContextId newWindow background forTab hidden focus"),
    }),
  ),
  "Fetch.continueRequest": rule(
    z.object({ url: webUrl.optional(), ...kept("requestId method postData headers interceptResponse") }),
  ),
  "Network.loadNetworkResource": rule(z.object({ url: webUrl, ...kept("frameId options") })),

  "DOM.setFileInputFiles": rule(
    z.object({ files: z.array(z.string()), ...kept("nodeId backendNodeId objectId") }),
    (params, { uploads }) => ({ ...params, files: params.files.map((id) => uploads.pathOf(id) ?? notUploaded()) }),
  ),
  "Input.dispatchDragEvent": rule(
    z.object({
      data: z.object({ files: z.array(z.string()).optional(), ...kept("items dragOperationsMask") }),
      ...kept("type x y modifiers"),
    }),
    ({ data, ...params }, { uploads }) => ({
      ...params,
      data: { ...data, files: data.files?.map((id) => uploads.pathOf(id) ?? notUploaded()) },
    }),
  ),
  "Browser.setDownloadBehavior": rule(
    z.object({
      behavior: z.enum(["deny", "allow", "allowAndName", "default"]),
      downloadPath: z.string().max(4096).optional(),
      ...kept("browserContextId"),
    }),
    // The events are how a relay learns that there is a file to fetch.
    ({ behavior, downloadPath, ...params }, { downloads }) => ({
      ...params,
      eventsEnabled: true,
      ...(behavior === "deny"
        ? { behavior }
        : { behavior: "allowAndName", downloadPath: downloads.folderFor(downloadPath) }),
    }),
  ),

  "Target.createBrowserContext": rule(
    z.object({ proxyServer: noProxy, proxyBypassList: noProxy, disposeOnDetach: z.boolean().optional() }),
    ({ disposeOnDetach }) => ({ disposeOnDetach }),
  ),
  // Without `flatten`, a session's commands would travel as text inside another command.
  "Target.attachToTarget": rule(z.object({ flatten, ...kept("targetId") })),
  "Target.setAutoAttach": rule(
    z
      .object({ autoAttach: z.boolean(), flatten: z.boolean().optional(), ...kept("waitForDebuggerOnStart filter") })
      .refine((params) => params.flatten || !params.autoAttach, "flatten: must be true"),
  ),

  "Browser.grantPermissions": rule(
    z.object({
      permissions: z.array(z.enum(PERMISSION_TYPES.split(/\s+/), NOT_GRANTED)),
      ...kept("origin browserContextId"),
    }),
  ),
  "Browser.setPermission": rule(
    z
      .object({
        permission: z.object({ name: z.string(), ...kept("userVisibleOnly allowWithoutSanitization") }),
        setting: z.enum(["granted", "denied", "prompt"]),
        ...kept("origin embeddedOrigin browserContextId"),
      })
      .refine(
        ({ permission, setting }) => setting !== "granted" || PERMISSION_NAMES.split(/\s+/).includes(permission.name),
        NOT_GRANTED,
      ),
  ),
  // Perfetto's own configuration can name an output file, and its system backend traces the whole machine.
  "Tracing.start": rule(
    z.object({
      perfettoConfig: z.never("use traceConfig instead").optional(),
      ...kept("categories options bufferUsageReportingInterval transferMode streamFormat streamCompression"),
      ...kept("traceConfig screenshotMaxSize screenshotMaxCount"),
    }),
    (params) => ({ ...params, tracingBackend: "chrome" }),
  ),
};

/** The parameters that the browser is to get. It throws a `SimhostError` for a command that must not reach it. */
export function filtered(method: string, params: Params, files: Files): Params {
  if (!PLAIN_METHODS.has(method) && !Object.hasOwn(RULES, method))
    throw new SimhostError("forbidden", "A remote user may call only the methods that stay inside the device.");
  return RULES[method]?.(params, files) ?? params;
}
