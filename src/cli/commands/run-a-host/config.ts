import type { Command } from "commander";
import { READ_AT_START } from "../../../contract/config.ts";
import { messageOf, SimhostError } from "../../../contract/errors.ts";
import { tryParseJson } from "../../../contract/parse.ts";
import { quantityOf } from "../../../contract/quantities.ts";
import { hostSettings, settingConflicts } from "../../../home/settings.ts";
import { keysIn, type Settings, setIn, settingIn, unsetIn } from "../../../home/settings-files.ts";
import { addCommand, type Context } from "../../context.ts";
import { describeWarnings, table } from "../../output/output.ts";

type Target = {
  settings: (context: Context) => Settings;
  /** Tells whatever is running of a change, and returns warnings. */
  reload: (context: Context, key: string) => Promise<string[]>;
};

async function get(target: Target, context: Context, key: string | undefined): Promise<undefined> {
  const settings = target.settings(context);
  const value = settingIn(settings, key);
  const group = keysIn(settings).filter((known) => key === undefined || known.startsWith(`${key}.`));
  const rows = group.map((known) => [known, JSON.stringify(settingIn(settings, known))]);
  context.out.result(value, table(["SETTING", "VALUE"], rows, JSON.stringify(value)));
}

async function reloadHost(context: Context, key: string): Promise<string[]> {
  const later = "The change takes effect after `simhost stop` and `simhost start`. Leases survive the restart.";
  // The daemon audits a change when it reloads, so it is told even of a setting that waits for a restart.
  const reloads = (await context.runningServices()).map((service) => service.call("reloadConfig", {}));
  await Promise.all(reloads).then(
    () => READ_AT_START.test(key) && reloads.length > 0 && context.out.note(later),
    (error: unknown) => context.out.note(`${messageOf(error)} ${later}`),
  );
  return settingConflicts(context.home);
}

async function change(target: Target, context: Context, key: string, value: unknown): Promise<undefined> {
  const settings = target.settings(context);
  if (value === undefined) unsetIn(settings, key);
  else setIn(settings, key, value);
  if (!keysIn(settings).includes(key)) return void context.out.result({ key }, `Removed the unknown setting ${key}.`);
  const now = settingIn(settings, key);
  const warnings = await target.reload(context, key);
  if (warnings.length > 0) context.out.note(describeWarnings(warnings));
  context.out.result({ key, value: now, ...(warnings.length > 0 && { warnings }) }, `${key} = ${JSON.stringify(now)}`);
}

/** Text that is not JSON is taken as a string, so that a path or an address needs no second pair of quotes. */
function set(target: Target, context: Context, key: string, words: string[]): Promise<undefined> {
  // The shell splits `10 GB` in two. Other words may be what it has made of a `*`.
  if (words.length > 1 && !quantityOf(key))
    throw new SimhostError(
      "invalid_request",
      "A setting takes one value.",
      "Put quotes around a value that has spaces.",
    );
  const text = words.join(" ");
  const json = tryParseJson(text);
  return change(target, context, key, json === undefined ? text : json);
}

function unset(target: Target, context: Context, key: string): Promise<undefined> {
  return change(target, context, key, undefined);
}

export function addConfigCommands(program: Command): void {
  addConfigCommandsOf(program, "host", {
    settings: (context) => hostSettings(context.installedHome()),
    reload: reloadHost,
  });
}

export function addConfigCommandsOf(parent: Command, whose: "host" | "gateway", target: Target): void {
  const config = parent.command("config").description(`show and change the ${whose}'s settings`);
  const list = `simhost ${whose === "host" ? "" : "gateway "}config get`;
  addCommand(config, "get", get.bind(null, target))
    .description("show one setting, a group of settings, or all")
    .argument("[key]");
  addCommand(config, "set", set.bind(null, target))
    .description("change a setting")
    .argument("<key>", `the setting's name, as \`${list}\` lists it`)
    .argument("<value...>", "a JSON value, plain text, a length of time such as 2h, or a size such as 10 GB");
  addCommand(config, "unset", unset.bind(null, target))
    .description("restore a setting's default, or remove an unknown setting")
    .argument("<key>");
}
