import { join } from "node:path";
import { PassThrough } from "node:stream";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { LeaseTokens } from "../../src/api/tokens/lease-tokens.ts";
import { LiveTickets } from "../../src/api/tokens/live-tickets.ts";
import { credentialIdOf, decodeInvitation, encodeInvitation } from "../../src/contract/tokens.ts";
import { AdmittedStreams } from "../../src/device/streams/admitted-streams.ts";
import { clearScratch, scratchDir } from "../support/commands.ts";
import { anyText, damage, junk, seeded } from "./inputs.ts";

const hex = (length) => fc.stringMatching(new RegExp(`^[0-9a-f]{${length}}$`));
const token = fc.tuple(hex(12), hex(48)).map(([id, secret]) => `sht_${id}_${secret}`);

/** Turns a secret into one that is nearly it, or nothing like it. */
const forgery = fc.oneof(
  damage.map((harm) => (real) => harm(Buffer.from(real, "latin1")).toString("latin1")),
  fc.nat(60).map((length) => (real) => real.slice(0, length)),
  fc.constantFrom(".", ".x", "\n", "\0", "?", "/").map((tail) => (real) => real + tail),
  fc.constant((real) => real.toUpperCase()),
  anyText.map((text) => () => text),
);

test("a lease token is good only as it was issued, and only on its own host", async () => {
  const dir = scratchDir();
  onTestFinished(() => clearScratch(dir));
  const [ours, theirs] = ["ours", "theirs"].map((name) => new LeaseTokens(join(dir, name)));
  const holds = (credential, lease, forge) => {
    const grant = { credentialId: `cred_${credential}`, leaseId: `lease-${lease}` };
    const real = ours.issue(grant);
    expect([ours.verify(real), theirs.verify(real), credentialIdOf(real)]).toEqual([grant, undefined, undefined]);
    for (const forged of [forge(real), real.replace(".lease-", ".lease-0")])
      if (forged !== real) expect(ours.verify(forged)).toBeUndefined();
  };
  await fc.assert(fc.property(hex(12), hex(16), forgery, holds), seeded(150));
});

test("a live ticket works once, and a forgery neither works nor spends it", async () => {
  const tickets = new LiveTickets();
  const holds = (leaseId, forge) => {
    const grant = { principal: { userId: "alice" }, leaseId };
    const real = tickets.issue(grant);
    if (forge(real) !== real) expect(tickets.redeem(forge(real))).toBeUndefined();
    expect([tickets.redeem(real), tickets.redeem(real)]).toEqual([grant, undefined]);
  };
  await fc.assert(fc.property(anyText, forgery, holds), seeded(100));
});

test("a user who asks for tickets without end has only the newest kept, and costs another user none", () => {
  const tickets = new LiveTickets();
  const [bobs, ...alices] = ["bob", ...Array(200).fill("alice")].map((userId) =>
    tickets.issue({ principal: { userId } }),
  );
  expect(alices.filter((ticket) => tickets.redeem(ticket))).toEqual(alices.slice(-64));
  expect(tickets.redeem(bobs)).toBeDefined();
});

test("a stream's ticket opens it once, and nothing else does", async () => {
  const headers = { upgrade: "websocket", "sec-websocket-version": "13", "sec-websocket-key": `${"a".repeat(22)}==` };
  const holds = (forge) => {
    let opened = 0;
    const streams = new AdmittedStreams({ services: {}, serveCdp: () => opened++ });
    const { ticket } = streams.admit({ streamId: "one", kind: "cdp", forMs: 60_000 });
    const open = (path) => {
      const socket = new PassThrough();
      streams.upgrade({ method: "GET", url: `/${path}`, headers }, socket, Buffer.alloc(0));
      socket.destroy();
      return opened;
    };
    if (forge(ticket) !== ticket) expect(open(forge(ticket))).toBe(0);
    expect([open(ticket), open(ticket), open(undefined), open("")]).toEqual([1, 1, 1, 1]);
    streams.review({ extend: [], drop: [{ streamId: "one", why: { reason: "released" } }] });
  };
  await fc.assert(fc.property(forgery, holds), seeded(50));
});

const url = fc.integer({ min: 1, max: 65_535 }).map((port) => `https://devices.test:${port}`);
const invitation = fc.record(
  { url, token, caFingerprint: hex(64), proxyCa: anyText, host: anyText },
  { requiredKeys: ["url", "token"] },
);

test("an invitation is read from among other text, wrapped or quoted", async () => {
  const around = fc.oneof(fc.constantFrom("", "`", '"', ".", " and then run it", "\nThanks"), fc.string());
  const holds = (sent, before, after, width, lineBreak) => {
    const wrapped = encodeInvitation(sent).replace(new RegExp(`.{${width}}`, "g"), `$&${lineBreak}`);
    expect(decodeInvitation(before + wrapped + after)).toEqual(sent);
  };
  const lineBreak = fc.constantFrom("\n", "\r\n", "\n  ", "\n> ");
  await fc.assert(
    fc.property(invitation, around, around, fc.integer({ min: 5, max: 400 }), lineBreak, holds),
    seeded(100),
  );
});

test("a damaged invitation is usable, or refused without being repeated", async () => {
  const damaged = fc.oneof(
    fc.tuple(invitation, forgery).map(([sent, forge]) => forge(encodeInvitation(sent))),
    fc
      .tuple(invitation, fc.constantFrom("url", "token"), junk)
      .map(([sent, key, value]) => encodeInvitation({ ...sent, [key]: value })),
    invitation.map((sent) => encodeInvitation({ ...sent, url: sent.url.replace("https", "http") })),
  );
  const holds = (text) => {
    let read: { url: string };
    try {
      read = decodeInvitation(text);
    } catch ({ reason, message, hint }) {
      return void expect([reason, /[\w-]{24}/.test(message + hint)]).toEqual(["invalid_request", false]);
    }
    expect(new URL(read.url).protocol).toBe("https:");
  };
  await fc.assert(fc.property(damaged, holds), seeded(150));
});
