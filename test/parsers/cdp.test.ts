import { readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { PassThrough, Readable, Writable } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { ToolFiles } from "../../src/client/relay/cdp-files.ts";
import { CDP_LIMITS } from "../../src/contract/cdp.ts";
import { STREAM_LIMITS } from "../../src/contract/streams.ts";
import { Browser } from "../../src/device/web/cdp/browser.ts";
import { RemoteClient } from "../../src/device/web/cdp/remote-client.ts";
import { forEachLine } from "../../src/system/net/lines.ts";
import { clearScratch, scratchDir } from "../support/commands.ts";
import { anyText, bytes, cuts, damage, junk, piecesOf, seeded } from "./inputs.ts";

/** Passes bytes through a remote client to a mock of Chromium's pipe. Returns what each side got. */
async function converse(sent, { sizes = [2 ** 16], isHung = false } = {}) {
  const [reached, answers, fromBrowser] = [[], [], new PassThrough()];
  const toBrowser = new Writable({
    decodeStrings: false,
    write(text, _encoding, done) {
      const { id, ...command } = JSON.parse(text.slice(0, -1));
      if (id > 1) reached.push(command);
      const reply = Buffer.from(`${JSON.stringify({ id, result: { sessionId: "root" } })}\0`);
      if (id === 1 || !isHung)
        queueMicrotask(() => piecesOf(reply, sizes).forEach((one) => void fromBrowser.write(one)));
      done();
    },
  });
  const browser = new Browser(toBrowser, fromBrowser);
  const view = await browser.connect();
  const client = new RemoteClient({
    browser,
    view,
    privileged: new Set(),
    uploads: { pathOf: () => "UPLOADED" },
    downloads: { folderFor: () => "OWN FOLDER" },
    out: new Writable({ write: (text, _encoding, done) => done(void answers.push(JSON.parse(text))) }),
    separator: "\n",
    closed: new AbortController().signal,
    noteUse() {},
  });
  await forEachLine(Readable.from(piecesOf(sent, sizes)), STREAM_LIMITS.messageBytes, (line) => client.take(line));
  while (toBrowser.writableLength > 0) await nextTurn();
  await nextTurn();
  const got = { reached: [...reached], answers };
  // This answers whatever the browser still counts as waiting.
  view.close();
  await nextTurn();
  return got;
}

const linesOf = (commands) => Buffer.from(commands.map((one, id) => `${JSON.stringify({ id, ...one })}\n`).join(""));
const idsOf = (answers) => answers.map(({ id }) => id).toSorted((a, b) => a - b);

const url = fc
  .tuple(
    fc.constantFrom("", "", " ", "\t", "\0", "view-source:", "blob:", "filesystem:"),
    fc.mixedCase(
      fc.constantFrom("file", "fi\nle", "chrome", "devtools", "javascript", "about", "https", "http", "data"),
    ),
    fc.constantFrom(":", "://", ":///", ":\\\\"),
    fc.constantFrom("blank", "blank#", "blanket", "version", "shop.test/", "notes.txt?https://shop.test"),
  )
  .map((parts) => parts.join(""));
const path = fc.constantFrom("/notes.txt", "../notes.txt");
const named = (methods, fields) =>
  fc.record({
    method: fc.constantFrom(...methods.split(" ")),
    params: fc.record(
      Object.fromEntries(
        Object.entries(fields).map(([name, value]) => [name, fc.oneof({ weight: 4, arbitrary: value }, junk)]),
      ),
    ),
  });
const permission = fc.constantFrom("geolocation", "displayCapture", "display-capture", "localFonts", "local-fonts");
const isWeb = (text) => /^(https?:\/\/|data:|about:blank([?#]|$))/.test(text) && new URL(text).href === text;
const onlyUploads = (files = []) => files.every((file) => file === "UPLOADED");

/** Commands that can reach past the device, each with what must be true of it if it gets to the browser. */
const RISKS = [
  [named("Page.navigate Target.createTarget Network.loadNetworkResource", { url }), (got) => isWeb(got.url)],
  [named("Fetch.continueRequest", { url }), (got) => isWeb(got.url)],
  [named("DOM.setFileInputFiles", { files: fc.array(path) }), (got) => onlyUploads(got.files)],
  [
    named("Input.dispatchDragEvent", { data: fc.record({ files: fc.array(path) }) }),
    (got) => onlyUploads(got.data.files),
  ],
  [
    named("Browser.setDownloadBehavior", { behavior: fc.constantFrom("allow", "deny", "default"), downloadPath: path }),
    (got) => got.downloadPath === (got.behavior === "deny" ? undefined : "OWN FOLDER"),
  ],
  [
    named("Target.createBrowserContext", {
      proxyServer: fc.constantFrom("", null, "proxy.test:1"),
      proxyBypassList: fc.constantFrom("", null, "*"),
      originsWithUniversalNetworkAccess: fc.array(url),
    }),
    (got) => Object.keys(got).length === 0,
  ],
  [named("Target.attachToTarget", { flatten: fc.boolean() }), (got) => got.flatten === true],
  [
    named("Target.setAutoAttach", { autoAttach: fc.boolean(), flatten: fc.boolean() }),
    (got) => got.flatten === true || got.autoAttach === false,
  ],
  [
    named("Browser.grantPermissions", { permissions: fc.array(permission, { maxLength: 2 }) }),
    (got) => got.permissions.every((name) => name === "geolocation"),
  ],
  [
    named("Browser.setPermission", { permission: fc.record({ name: permission }), setting: fc.constant("granted") }),
    (got) => got.permission.name === "geolocation",
  ],
  [
    named("Tracing.start", {
      perfettoConfig: fc.option(path, { nil: undefined, freq: 2 }),
      tracingBackend: fc.constant("system"),
    }),
    (got) => got.tracingBackend === "chrome" && !("perfettoConfig" in got),
  ],
];

test("no CDP command reaches the browser with a file, a proxy or a right of the host", async () => {
  for (const [command, isSafe] of RISKS) {
    let passed = 0;
    const holds = async (commands) => {
      const { reached, answers } = await converse(linesOf(commands));
      passed += reached.length;
      expect(reached.filter(({ params }) => !isSafe(params))).toEqual([]);
      expect(idsOf(answers)).toEqual([...commands.keys()]);
    };
    await fc.assert(fc.asyncProperty(fc.array(command, { minLength: 5 }), holds), seeded(15));
    expect(passed).toBeGreaterThan(0);
  }
});

test("no spelling of a forbidden CDP method, and no second command inside a message, reaches the browser", async () => {
  const forbidden = fc.constantFrom(
    ..."Browser.crash Target.sendMessageToTarget Target.exposeDevToolsProtocol DOM.getFileInfo".split(" "),
    ..."Extensions.loadUnpacked SystemInfo.getInfo constructor toString __proto__".split(" "),
  );
  const spelled = fc.oneof(forbidden, fc.mixedCase(forbidden)).map((name) => JSON.stringify(name));
  const wrappings = [
    (name) => `{"id":1,"method":${name}}`,
    (name) => `{"id":1,"method":"Page.enable","method":${name}}`,
    (name) => `{"id":1,"method":${name},"method":"Page.enable"}`,
    (name) => `{"id":1,"method":"Page.enable","\\u006dethod":${name}}`,
    (name) => `{"id":1,"method":"Page.enable"}\0{"id":2,"method":${name}}`,
    (name) => `{"id":1,"method":"Page.enable\\u0000${name.slice(1)}}`,
    (name) => `{"id":1,"method":[${name}],"__proto__":{"method":${name}}}`,
  ];
  const holds = async (name, wrap) => {
    const { reached, answers } = await converse(Buffer.from(`${wrap(name)}\n`));
    for (const command of reached) expect(command).toEqual({ method: "Page.enable", params: {}, sessionId: "root" });
    expect(answers).toHaveLength(1);
  };
  await fc.assert(fc.asyncProperty(spelled, fc.constantFrom(...wrappings), holds), seeded(100));
});

test("a CDP command arrives as it was sent, however it is cut and whatever came before it", async () => {
  const deep = `{"id":9,"method":"Page.enable","params":{"a":${"[".repeat(20_000)}${"]".repeat(20_000)}}}`;
  const before = fc.oneof(
    bytes(),
    junk.map((value) => JSON.stringify(value)),
    damage.map((harm) => harm(Buffer.from('{"id":9,"method":"Page.enable","params":{},"sessionId":""}'))),
    fc.constant(deep),
  );
  const holds = async (bad, expression, sizes) => {
    const command = { id: -7, method: "Runtime.evaluate", params: { expression } };
    const sent = Buffer.concat([Buffer.from(bad), Buffer.from("\n"), linesOf([command])]);
    const { reached, answers } = await converse(sent, bad === deep ? {} : { sizes });
    expect(reached.at(-1).params).toEqual({ expression });
    expect(answers).toHaveLength(String(sent).split("\n").length - 1);
  };
  await fc.assert(fc.asyncProperty(before, anyText, cuts, holds), seeded(80));
});

test("a hung browser is sent only so many of one client's commands", async () => {
  const commands = Array(CDP_LIMITS.unansweredCalls + 5).fill({ method: "Page.enable" });
  expect((await converse(linesOf(commands), { isHung: true })).reached).toHaveLength(CDP_LIMITS.unansweredCalls);
});

test("a download stays in the tool's folder and is not hidden, whatever name the page suggests", async () => {
  const dir = scratchDir();
  onTestFinished(() => clearScratch(dir));
  const [downloadPath, guid] = [join(dir, "a", "b", "c", "d", "downloads"), crypto.randomUUID()];
  const request = async () => ({ end: () => Readable.from(["content"]) });
  const link = { request, ended: new AbortController().signal };
  const name = fc.array(
    fc.oneof(fc.constantFrom("../", "..", ".", "a/", "\\", "\0"), fc.stringMatching(/^[\w ]{1,3}$/)),
    {
      maxLength: 4,
    },
  );
  const holds = async (parts) => {
    const files = new ToolFiles({ link, notify() {} });
    await files.outgoing({ method: "Browser.setDownloadBehavior", params: { behavior: "allow", downloadPath } });
    const event = { params: { guid, suggestedFilename: parts.join(""), filePath: `${downloadPath}/${guid}` } };
    expect(dirname((await files.incoming(event)).params.filePath)).toBe(downloadPath);
    expect(readdirSync(downloadPath).filter((file) => file.startsWith("."))).toEqual([]);
  };
  await fc.assert(fc.asyncProperty(name, holds), seeded(40));
});
