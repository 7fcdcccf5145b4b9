import * as fc from "fast-check";
import { expect, test } from "vitest";
import { FORWARDED, timeoutOf } from "../../src/agent-device/commands.ts";
import { confine } from "../../src/agent-device/confine.ts";

const FOREIGN = "somebody-elses";
const IDENTITY =
  "tenant tenantId runId leaseId leaseBackend leaseProvider deviceKey clientId sessionIsolation session token lockPolicy lockPlatform providerApp awsProjectArn";
const SELECTORS =
  "platform target device udid serial osVersion imageTag physical iosSimulatorDeviceSet androidDeviceAllowlist shardAll shardSplit";

const foreignFields = (names) => fc.dictionary(fc.constantFrom(...names.split(" ")), fc.constant(FOREIGN));
const fields = foreignFields(`${IDENTITY} ${SELECTORS}`);
const command = fc.constantFrom(
  ...[...FORWARDED].filter((name) => !["batch", "install", "reinstall", "install-from-source"].includes(name)),
);
const step = fc.record({ command, positionals: fc.constant([]), flags: fields, input: fields, runtime: fields });
const batchOf = (inner) =>
  fc
    .tuple(step, fc.array(inner, { minLength: 1, maxLength: 4 }))
    .map(([outer, batchSteps]) => ({ ...outer, command: "batch", flags: { ...outer.flags, batchSteps } }));
const meta = foreignFields(
  `${IDENTITY} cwd developerDir installSource uploadedArtifactId providerCredentialFingerprint`,
);
const access = fc.constantFrom(...["ios", "android", "web"].map((platform) => ({ platform, id: "ours" })));
const OPTIONS = { seed: 1, numRuns: 500 };

test("no request carries a foreign identity, selector or folder through to the engine", async () => {
  const holds = (asked, declared, device) => {
    const confined = confine({ ...asked, session: FOREIGN, meta: declared }, device);
    expect(JSON.stringify(confined)).not.toContain(FOREIGN);
    for (const { flags } of [confined, ...(confined.flags.batchSteps ?? [])])
      expect(flags.udid ?? flags.serial ?? flags.platform).toBe(device.platform === "web" ? "web" : device.id);
  };
  await fc.assert(fc.property(fc.oneof(step, batchOf(step)), meta, access, holds), OPTIONS);
});

test("no spelling of a file: URL is opened, in any place where a URL may stand", async () => {
  const url = fc
    .tuple(
      fc.constantFrom("", " ", "\t"),
      fc.mixedCase(fc.constant("file")),
      fc.constantFrom(":/", ":///", "://localhost/"),
    )
    .map((parts) => `${parts.join("")}etc/passwd`);
  const places = [
    (target) => ({ positionals: [target] }),
    (target) => ({ positionals: ["https://site.test", target] }),
    (target) => ({ input: { url: target } }),
    (target) => ({ flags: { launchUrl: target } }),
    (target) => ({ runtime: { launchUrl: target } }),
  ];
  const opening = fc
    .tuple(step, url, fc.constantFrom(...places))
    .map(([base, target, place]) => ({ ...base, command: "open", ...place(target) }));
  const holds = (asked, device) => void expect(() => confine({ ...asked, meta: {} }, device)).toThrow(/passwd/);
  await fc.assert(fc.property(fc.oneof(opening, batchOf(opening)), access, holds), OPTIONS);
});

test("a command may take as long as its client waits for it, within what the horizon covers", () => {
  const secondsFor = (flags) => timeoutOf({ command: "open", flags }, 60_000) / 1000;
  expect(
    [{}, { timeoutMs: 300_000 }, { settle: true }, { timeoutMs: 1e12 }, { timeoutMs: "soon" }].map(secondsFor),
  ).toEqual([90, 420, 130, 600, 90]);
});
