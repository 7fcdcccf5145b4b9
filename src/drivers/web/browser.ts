/** Finding Chromium, and what it is started with. */
import { readFileSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { basename, delimiter, join } from "node:path";
import { SimhostError } from "../../contract/errors.ts";
import { isExecutable, runTool } from "../../system/process/exec.ts";
import type { WebModel } from "./models.ts";
import { causeIn, cureFor, INSTALL_CHROME_PACKAGE } from "./start-failure.ts";

const NAMES_ON_PATH = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];
const MAC_APPS = ["Google Chrome for Testing", "Chromium", "Google Chrome"];
/** The first release whose `--headless` is the whole browser, and not the old headless shell. */
const OLDEST_MAJOR = 128;
const MAX_SCRIPT_BYTES = 2 ** 16;
/** Chromium refuses this port before it looks up a name or asks its proxy. */
const NOWHERE = "http://nowhere.invalid:1";

const INSTALL =
  "On the host, install Google Chrome or Chromium (on Debian, `apt-get install chromium`), or run `simhost config set web.browser PATH`.";

function unavailable(message: string, hint: string = INSTALL): SimhostError {
  return new SimhostError("platform_unavailable", message, hint);
}

/** Ubuntu's `chromium` is a link to the program `snap`, and its `chromium-browser` is a script that runs that link. */
function isSnap(browser: string): boolean {
  const file = realpathSync(browser);
  if (basename(file) === "snap") return true;
  return statSync(file).size < MAX_SCRIPT_BYTES && /^\s*exec \/snap\/bin\//m.test(readFileSync(file, "latin1"));
}

/** macOS hands a clicked link to any running copy of the default browser, even to one that has no window. */
export function takesOverLinks(browser: string): boolean {
  return realpathSync(browser).includes("/Google Chrome.app/");
}

function installedBrowsers(): string[] {
  const searchPath = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  const appFolders = ["/Applications", join(homedir(), "Applications")];
  return [
    ...NAMES_ON_PATH.flatMap((name) => searchPath.map((folder) => join(folder, name))),
    ...MAC_APPS.flatMap((app) => appFolders.map((folder) => join(folder, `${app}.app`, "Contents", "MacOS", app))),
  ].filter(isExecutable);
}

export function findBrowser(configured: string | null): string {
  if (configured !== null && !isExecutable(configured))
    throw unavailable(`The setting web.browser names ${configured}, which is not an executable file.`);
  const installed = configured === null ? installedBrowsers() : [configured];
  if (installed.length === 0) throw unavailable("Web devices need Chrome or Chromium, and the host has neither.");
  const usable = installed.filter((browser) => !isSnap(browser));
  const found = usable.find((browser) => !takesOverLinks(browser)) ?? usable[0];
  if (found) return found;
  const next = configured === null ? "" : " Then run `simhost config unset web.browser`.";
  throw unavailable(
    `The browser ${installed[0]} is a snap, and a snap may not write a device's profile in the host's home.`,
    `On the host, ${INSTALL_CHROME_PACKAGE}.${next}`,
  );
}

export async function browserVersion(browser: string, signal: AbortSignal): Promise<string> {
  const { stdout, stderr } = await runTool(browser, ["--version"], { timeoutMs: 15_000, signal });
  const version = /\d+(\.\d+){3}/.exec(stdout)?.[0];
  if (!version)
    throw unavailable(`${browser} --version gave no version: ${causeIn(stderr || stdout)}`, cureFor(stderr));
  if (Number.parseInt(version, 10) < OLDEST_MAJOR) {
    throw unavailable(
      `${browser} is version ${version}, and web devices need ${OLDEST_MAJOR} or newer.`,
      "On the host, update the browser, or name a newer one with `simhost config set web.browser PATH`.",
    );
  }
  return version;
}

export function runsAsRoot(): boolean {
  return process.getuid?.() === 0;
}

export type Launch = { model: WebModel; version: string; profileDir: string; asRoot: boolean };

export function browserArguments({ model, version, profileDir, asRoot }: Launch): string[] {
  // Chromium rounds the screen up to whole CSS pixels, so the physical size is rounded down.
  const [width, height] = [model.width, model.height].map((size) => Math.floor(size * model.pixelRatio));
  return [
    "--headless",
    `--user-data-dir=${profileDir}`,
    // A window cannot be narrower than 500 pixels, but a kiosk fills a screen of any size.
    `--screen-info={${width}x${height} devicePixelRatio=${model.pixelRatio}}`,
    "--kiosk",
    // A browser that ignores the two above still has the model's viewport, and with this its screenshots have all their pixels.
    `--force-device-scale-factor=${model.pixelRatio}`,
    `--user-agent=${model.userAgent(version.split(".")[0] ?? "")}`,
    "--hide-scrollbars",
    "--no-first-run",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    // A page that comes back from this cache fires no `load`, so Playwright's `goBack` would wait for one in vain.
    "--disable-back-forward-cache",
    // A page that is granted the camera or the microphone must not get the host's.
    "--use-fake-device-for-media-stream",
    // The cache counts against the lease's quota, so ordinary browsing must not be able to fill that.
    `--disk-cache-size=${64 * 2 ** 20}`,
    `--disable-features=${DISABLED_FEATURES.join(",")}`,
    // Chromium would open two connections ahead of each navigation, and each costs a look at which process made it.
    "--enable-features=LoadingPredictorLimitPreconnectSocketCount",
    // No switch stops Chromium itself from asking Google for updates and who is signed in, so it asks where it cannot connect.
    `--gaia-url=${NOWHERE}`,
    `--component-updater=url-source=${NOWHERE}`,
    "--password-store=basic",
    "--use-mock-keychain",
    ...(model.touch ? TOUCH_SCREEN : MOUSE),
    // Chromium refuses to start as root with its sandbox on.
    ...(asRoot ? ["--no-sandbox"] : []),
  ];
}

/** Chromium reads only the last `--disable-features`, so they are all in one list. */
const DISABLED_FEATURES = [
  // The address bar that nobody sees is a web page, and rendering it takes half of the browser's start-up.
  "WebUIOmniboxPopup",
  "WebUIOmniboxAimPopup",
  "WebUIOmniboxFullPopup",
  "PreloadTopChromeWebUI",
  // A renderer that is started ahead of time serves only its own context, so a suite would start one in vain for each test.
  "SpareRendererForSitePerProcess",
  // With this, each navigation builds a new frame and its compositor in the same process. No page can tell.
  "RenderDocument",
  // On macOS, Chrome clones its whole app as it starts, and a Chrome that is killed leaves the clone on disk.
  "MacAppCodeSignClone",
  // These call Google in spite of --disable-background-networking, the first for every page that has a form.
  "AutofillServerCommunication",
  "OptimizationHints",
  "NetworkTimeServiceQuerying",
  "PreconnectToSearch",
  "AimEnabled",
];

const TOUCH_SCREEN = [
  "--touch-events=enabled",
  "--blink-settings=primaryPointerType=2,availablePointerTypes=2,primaryHoverType=1,availableHoverTypes=1",
];

/** A machine with no mouse attached would otherwise tell pages that nothing can hover. */
const MOUSE = [
  "--blink-settings=primaryPointerType=4,availablePointerTypes=4,primaryHoverType=2,availableHoverTypes=2",
];
