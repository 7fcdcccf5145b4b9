import { existsSync } from "node:fs";
import { parse, resolve } from "node:path";
import { Argument, type Command, Option } from "commander";
import { fileNameOf } from "../../../agent-device/client-paths.ts";
import { connectionOf } from "../../../client/logins.ts";
import type { Link } from "../../../client/relay/link.ts";
import { SimhostError } from "../../../contract/errors.ts";
import {
  consoleSchema,
  describeConsole,
  downloadListSchema,
  type PageStep,
  tabListSchema,
} from "../../../contract/pages.ts";
import { formatBytes } from "../../../contract/text.ts";
import { addCommand, type Context } from "../../context.ts";
import { wholeNumber } from "../../options/values.ts";
import { printable, table } from "../../output/output.ts";

type Relayed = typeof import("../../../client/relay/pages.ts");
/** The lease's device. `step` prints what the pages have done meanwhile. */
type Device = Relayed & { link: Link; step: (step: PageStep) => Promise<object> };
type Outcome = [value: object, readable: string];

async function onDevice(
  context: Context,
  leaseId: string | undefined,
  body: (device: Device) => Promise<Outcome>,
): Promise<undefined> {
  if (!leaseId)
    throw new SimhostError(
      "invalid_request",
      "No lease is named.",
      "Add --lease LEASE_ID, or run this inside `simhost run`.",
    );
  const [{ Link }, relayed] = await Promise.all([
    import("../../../client/relay/link.ts"),
    import("../../../client/relay/pages.ts"),
  ]);
  const link = await Link.open(connectionOf(await context.httpsLogin()), leaseId);
  const warnings: string[] = [];
  const step = async (asked: PageStep): Promise<object> => {
    const { result, notes } = await relayed.runStep(link, asked);
    warnings.push(...notes);
    return result;
  };
  try {
    const [value, readable] = await body({ ...relayed, link, step });
    context.out.result({ ...value, warnings }, printable(readable));
  } finally {
    for (const warning of warnings) context.out.note(printable(warning));
    link.close();
  }
}

async function listTabs({ step }: Device, asked: PageStep): Promise<Outcome> {
  const list = tabListSchema.parse(await step(asked));
  const rows = list.tabs.map(({ id, isFront, title, url }) => [String(id), isFront ? "yes" : "", title, url]);
  return [list, table(["TAB", "IN FRONT", "TITLE", "URL"], rows)];
}

async function listDownloads({ step }: Device): Promise<Outcome> {
  const list = downloadListSchema.parse(await step({ action: "downloads" }));
  const rows = list.downloads.map(({ id, name, state, sizeBytes }) => [
    String(id),
    name,
    state,
    formatBytes(sizeBytes),
  ]);
  return [list, table(["DOWNLOAD", "NAME", "STATE", "SIZE"], rows, "No downloads.")];
}

/** The page chose the name, so it must not replace a file of the user's. */
function freePath(suggested: string): string {
  const { name, ext } = parse(fileNameOf(suggested) || "download");
  for (let copy = 0; ; copy++) {
    const path = resolve(`${name}${copy === 0 ? "" : `-${copy}`}${ext}`);
    if (!existsSync(path)) return path;
  }
}

async function download(device: Device, id: number | undefined, { out }: { out?: string }): Promise<Outcome> {
  const { downloads } = downloadListSchema.parse(await device.step({ action: "downloads" }));
  const found = downloads.findLast((one) => id === undefined || one.id === id);
  if (!found) throw new SimhostError("not_found", "There is no such download.", "`simhost web downloads` lists them.");
  const path = out === undefined ? freePath(found.name) : resolve(out);
  await device.fetchFile(device.link, found, path);
  return [{ id: found.id, name: found.name, path }, path];
}

async function upload({ link, step, sendFile }: Device, paths: string[], { to }: { to?: string }): Promise<Outcome> {
  const uploadIds: string[] = [];
  for (const path of paths) uploadIds.push(await sendFile(link, path));
  await step({ action: "upload", target: to, uploadIds });
  return [{ files: paths }, `Gave the page ${paths.join(", ")}.`];
}

async function readConsole({ step }: Device, { clear }: { clear?: boolean }): Promise<Outcome> {
  const read = consoleSchema.parse(await step({ action: "console", clear }));
  return [read, describeConsole(read.entries) || "The console is empty."];
}

export function addWebCommands(program: Command): void {
  const web = program
    .command("web")
    .summary("do on a web device what the stock client cannot")
    .description(
      "Do on a web device what the stock client cannot. The stock client itself has `alert`, `back`, `logs`, `network`, `orientation` and `viewport`.",
    )
    .addOption(new Option("--lease <id>", "the lease whose device to use").env("SIMHOST_LEASE_ID"));
  const add = <A extends unknown[]>(
    name: string,
    description: string,
    body: (device: Device, ...args: A) => Promise<Outcome>,
  ): Command =>
    addCommand(web, name, (context, ...args: A) =>
      onDevice(context, web.opts().lease, (device) => body(device, ...args)),
    ).description(description);
  const doing = async ({ step }: Device, asked: PageStep, readable: string): Promise<Outcome> => [
    await step(asked),
    readable,
  ];

  add("tabs", "list the tabs", (device) => listTabs(device, { action: "tabs" }));
  add("tab", "bring a tab to the front, where commands act", (device, id: number) =>
    listTabs(device, { action: "switch-tab", id }),
  ).argument("<tab>", "its number", wholeNumber(0));
  add("close-tab", "close a tab", (device, id?: number) => listTabs(device, { action: "close-tab", id })).argument(
    "[tab]",
    "its number (default: the front tab)",
    wholeNumber(0),
  );
  add("forward", "go forward in the tab's history", (device) =>
    doing(device, { action: "history", move: "forward" }, "Went forward."),
  );
  add("reload", "load the page again", (device) => doing(device, { action: "history", move: "reload" }, "Reloaded."));
  add("answer", "enter text in a prompt dialog, and accept it", (device, text: string) =>
    doing(device, { action: "answer", accept: true, text }, "Answered."),
  ).argument("<text>");
  add("select", "choose in a <select>", (device, target: string, options: string[]) =>
    doing(device, { action: "select", target, options }, `Chose ${options.join(", ")}.`),
  )
    .argument("<element>", "a ref such as @e3, or a CSS selector")
    .argument("<option...>", "the label or value of each option");
  add("upload", "give the page files from this machine", upload)
    .argument("<file...>")
    .option(
      "--to <element>",
      "the file input, as a ref or a CSS selector (default: the one that asked, or the only one)",
    );
  add("downloads", "list what the pages have downloaded", listDownloads);
  add("download", "save a download on this machine", download)
    .argument("[download]", "its number (default: the latest)", wholeNumber(0))
    .option("--out <file>", "where to save it (default: in the current folder)");
  add("console", "print the pages' console messages and errors", readConsole).option(
    "--clear",
    "forget them afterwards",
  );
  add("reset", "close every tab, and delete cookies, storage, caches and permissions", (device) =>
    doing(device, { action: "reset" }, "The device is as it was when you leased it."),
  );
  add("offline", "cut the pages off from the network, or connect them again", (device, state: string) =>
    doing(
      device,
      { action: "offline", isOffline: state === "on" },
      state === "on" ? "The device is offline." : "The device is online.",
    ),
  ).addArgument(new Argument("<state>").choices(["on", "off"]));
}
