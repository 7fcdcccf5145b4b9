/**
 * Two users share a host in a temporary home, and drive real browsers with the stock agent-device CLI and Playwright.
 * With `--fleet`, they share two hosts through a gateway.
 */
import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs, styleText } from "node:util";
import { shellQuote } from "../src/contract/text.ts";

const PAGE = `<!doctype html><meta name="viewport" content="width=device-width">
<style>body{font:18px system-ui;margin:24px}input,button{font:inherit;padding:8px;margin:4px 0}</style>
<h1>Guest book</h1><input aria-label="Name"> <button>Sign</button><p></p><p></p>
<script>
  const [signed, screen] = document.querySelectorAll("p");
  const show = () => { signed.textContent = "Signed by: " + (localStorage.guest ?? "nobody") };
  document.querySelector("button").onclick = () => { localStorage.guest = document.querySelector("input").value; show() };
  screen.textContent = innerWidth + " x " + innerHeight + " at " + devicePixelRatio + "x";
  show();
</script>`;

const root = fileURLToPath(new URL("..", import.meta.url));
const PROGRAMS = { simhost: "bin/simhost.js", "agent-device": "node_modules/agent-device/bin/agent-device.mjs" };
const SCREENSHOT = "demo-screenshot.png";
const PIXEL = ["--platform", "web", "--device", "Pixel 8"];

function wantsFleet(): boolean {
  try {
    return parseArgs({ options: { fleet: { type: "boolean", default: false } } }).values.fleet;
  } catch {
    console.error("Usage: npm run demo [-- --fleet]");
    process.exit(2);
  }
}

const isFleet = wantsFleet();
const scratch = mkdtempSync(join(tmpdir(), "simhost-demo-"));
const interrupted = new AbortController();
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => interrupted.abort(new Error("Interrupted.")));

type Options = { exitCode?: number; stdin?: string; quiet?: boolean; evenIfInterrupted?: boolean };

/** Somebody at a terminal, with a home folder of their own. */
class Person {
  readonly name: string;
  env: NodeJS.ProcessEnv;

  constructor(name: string) {
    this.name = name;
    this.env = {
      PATH: process.env.PATH,
      SIMHOST_HOME: join(scratch, name),
      AGENT_DEVICE_HOME: join(scratch, name, "agent-device"),
    };
  }

  async run(program: keyof typeof PROGRAMS, args: string[], options: Options = {}): Promise<string> {
    if (!options.evenIfInterrupted) interrupted.signal.throwIfAborted();
    console.log(styleText("cyan", `${this.name}$ ${[program, ...args].map(shellQuote).join(" ")}`));
    const { code, output } = await new Promise<{ code: unknown; output: string }>((resolve) => {
      const argv = [join(root, PROGRAMS[program]), ...args];
      const child = execFile(process.execPath, argv, { env: this.env, timeout: 120_000 }, (error, stdout, stderr) =>
        resolve({ code: error ? error.code : 0, output: stdout + stderr }),
      );
      child.stdin?.end(options.stdin);
    });
    const failed = code !== (options.exitCode ?? 0);
    if (failed || !options.quiet) console.log(output.trimEnd().replace(/^/gm, "  "));
    if (failed) throw new Error(`That command exited with ${code}.`);
    return output;
  }
}

function step(title: string): void {
  console.log(styleText("bold", `\n# ${title}`));
}

function expectText(output: string, text: string): void {
  if (!output.includes(text)) throw new Error(`Expected to see "${text}".`);
}

async function invitationFrom(owner: Person, command: string[]): Promise<string> {
  return JSON.parse(await owner.run("simhost", [...command, "--json"], { quiet: true })).invitation;
}

async function invite(owner: Person, name: string): Promise<Person> {
  const invitation = await invitationFrom(owner, [...(isFleet ? ["gateway"] : []), "tokens", "create", name]);
  const user = new Person(name);
  await user.run("simhost", ["login"], { stdin: invitation });
  const variables = await user.run("simhost", ["env", "--session", `${name}-checkout`, "--json"], { quiet: true });
  user.env = { ...user.env, ...JSON.parse(variables) };
  return user;
}

/** What stops each thing that has been started, the latest first. */
const stops: [Person, string[]][] = [];

async function startHost(owner: Person, slots: number, options?: Options): Promise<void> {
  const settings = {
    "capacity.running": slots,
    "web.allowLoopback": true,
    "disk.floorBytes": 0,
    "pressure.maxLoadRatio": 100,
  };
  for (const [key, value] of Object.entries(settings))
    await owner.run("simhost", ["config", "set", key, String(value)], options);
  stops.unshift([owner, ["stop", "--release"]]);
  await owner.run("simhost", ["start", "--detach", "--listen", "127.0.0.1:0"], options);
}

async function signGuestBook(alice: Person, pageUrl: string): Promise<void> {
  await alice.run("agent-device", ["open", pageUrl, ...PIXEL]);
  await alice.run("agent-device", ["snapshot"]);
  await alice.run("agent-device", ["fill", "@e2", "alice"]);
  await alice.run("agent-device", ["press", 'label="Sign"']);
  expectText(await alice.run("agent-device", ["snapshot"]), "Signed by: alice");
  await alice.run("agent-device", ["screenshot", SCREENSHOT]);
}

async function demonstrateFleet(owner: Person, port: number): Promise<void> {
  const pageUrl = `http://127.0.0.1:${port}/`;
  step("The owner starts a gateway. It has no devices of its own.");
  stops.unshift([owner, ["gateway", "stop"]]);
  await owner.run("simhost", ["gateway", "start", "--detach", "--listen", "127.0.0.1:0"]);

  for (const name of ["mini-1", "mini-2"]) {
    step(`${name} is a host with one slot. Its owner pastes an invitation into \`join\`.`);
    const host = new Person(name);
    await startHost(host, 1, { quiet: true });
    await host.run("simhost", ["join"], { stdin: await invitationFrom(owner, ["gateway", "hosts", "invite", name]) });
  }

  step("Two users log in to the gateway, as they would to one host.");
  const alice = await invite(owner, "alice");
  const bob = await invite(owner, "bob");

  step("alice's first `open` gets her a device on one host, and bob's gets him one on the other.");
  await signGuestBook(alice, pageUrl);
  await bob.run("agent-device", ["open", pageUrl, ...PIXEL]);
  expectText(await bob.run("agent-device", ["snapshot"]), "Signed by: nobody");
  await alice.run("simhost", ["status"]);

  step("The fleet is full. A third request learns at once who holds the slots on both hosts.");
  expectText(await alice.run("simhost", ["acquire", ...PIXEL], { exitCode: 75 }), "bob-checkout");
  await alice.run("agent-device", ["close"]);
  await bob.run("agent-device", ["close"]);

  step("The owner drains mini-1, as before an update. New leases go to mini-2.");
  await owner.run("simhost", ["gateway", "hosts", "drain", "mini-1"]);
  expectText(await bob.run("simhost", ["acquire", ...PIXEL, "--wait", "60"]), "on mini-2");
  await owner.run("simhost", ["gateway", "hosts", "list"]);
  await owner.run("simhost", ["gateway", "hosts", "resume", "mini-1"]);
}

async function demonstrate(owner: Person, port: number): Promise<void> {
  const pageUrl = `http://127.0.0.1:${port}/`;
  step(
    "The owner starts a host with two slots. The demo's page is on loopback, which devices cannot reach by default.",
  );
  await startHost(owner, 2);

  step("Two users paste an invitation into `login`, and take the stock client's environment from `env`.");
  const alice = await invite(owner, "alice");
  const bob = await invite(owner, "bob");

  step("alice's first `open` gets her a device, over HTTPS.");
  await signGuestBook(alice, pageUrl);

  step("bob gets a device of his own, with none of alice's storage.");
  await bob.run("agent-device", ["open", pageUrl, ...PIXEL]);
  expectText(await bob.run("agent-device", ["snapshot"]), "Signed by: nobody");

  step("The host is full. A third request learns at once who holds the slots.");
  expectText(await owner.run("simhost", ["acquire", ...PIXEL], { exitCode: 75 }), "bob-checkout");
  await owner.run("simhost", ["status"]);

  step("Closing a session gives its device back.");
  await alice.run("agent-device", ["close"]);
  await bob.run("agent-device", ["close"]);

  step("The owner closes loopback again. alice's own Playwright opens her own dev server, as the device's port 3000.");
  await owner.run("simhost", ["config", "set", "web.allowLoopback", "false"]);
  const script = relative(process.cwd(), join(root, "scripts", "demo-playwright.js"));
  const job = ["run", ...PIXEL, "--wait", "60", "--reverse", `3000:${port}`, "--", "node", script];
  expectText(await alice.run("simhost", job), "Signed by: Playwright");
}

const site = createServer((_request, response) => response.setHeader("content-type", "text/html").end(PAGE));
await once(site.listen(0, "127.0.0.1"), "listening");
const owner = new Person("owner");
try {
  await (isFleet ? demonstrateFleet : demonstrate)(owner, (site.address() as AddressInfo).port);
} catch (error) {
  console.error(`The demo stopped: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 1;
} finally {
  for (const [person, command] of stops)
    await person.run("simhost", command, { evenIfInterrupted: true }).catch(() => (process.exitCode = 1));
  site.close();
  rmSync(scratch, { recursive: true, force: true });
}
if (!process.exitCode) console.log(`\nDone. alice's screenshot is in ${SCREENSHOT}.`);
