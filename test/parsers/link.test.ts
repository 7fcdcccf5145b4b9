/** What a gateway reads from a host's link. */
import { EventEmitter } from "node:events";
import { performServerHandshake } from "node:http2";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { SimhostError } from "../../src/contract/errors.ts";
import { linkProtocol } from "../../src/contract/link-protocol.ts";
import { fromHeader, helloSchema, LINK_HEADERS, toHeader } from "../../src/contract/link-wire.ts";
import { SocketLink } from "../../src/gateway/hosts/socket-link.ts";
import { LinkSocket } from "../../src/system/net/link-socket.ts";
import { NoAnswerError } from "../../src/system/rpc/client.ts";
import { leaseOf } from "../gateway/scripted-fleet.ts";
import { anyText, bytes, cuts, damage, junk, piecesOf, seeded } from "./inputs.ts";

/** One end of a WebSocket. `carry` turns what it sends into the messages that its peer gets. */
class End extends EventEmitter {
  carry = (whole) => [whole];

  send(whole, sent) {
    for (const piece of this.carry(whole)) setImmediate(() => this.isClosed || this.peer.emit("message", piece));
    if (sent) setImmediate(sent);
  }

  terminate() {
    for (const end of [this, this.peer].filter(({ isClosed }) => !isClosed)) {
      end.isClosed = true;
      setImmediate(() => end.emit("close"));
    }
  }

  close = this.terminate;
  pause() {}
  resume() {}
}

/** What a call comes to when its host answers so. */
async function outcomeOf(method, { head, body, carry }, timeoutMs = 30_000) {
  const [ours, theirs] = [new End(), new End()];
  [ours.peer, theirs.peer, theirs.carry] = [theirs, ours, carry ?? theirs.carry];
  const hosts = new LinkSocket(theirs);
  const session = performServerHandshake(hosts).on("stream", (stream) => {
    stream
      .on("error", () => {})
      .resume()
      .respond(head);
    stream.end(body);
  });
  hosts.carry(session);
  const link = new SocketLink(ours, "mini");
  return link
    .call(method, {}, { timeoutMs })
    .catch((error) => error)
    .finally(() => link.drop());
}

const LEASE = leaseOf("lease-1", { label: "né 🙂" });

test("an answer is the same however the link cuts it", async () => {
  const holds = async (sizes) => {
    const carry = (whole) => piecesOf(whole, sizes);
    expect(await outcomeOf("lease", { body: JSON.stringify(LEASE), carry })).toEqual(LEASE);
  };
  await fc.assert(fc.asyncProperty(cuts, holds), seeded(15));
});

test("any other body is a valid answer, a refusal with a reason, or no answer", async () => {
  const body = fc.oneof(
    bytes(),
    junk.map((value) => JSON.stringify(value)),
    damage.map((harm) => harm(Buffer.from(JSON.stringify(LEASE)))),
    fc
      .tuple(fc.constantFrom(...Object.keys(LEASE), "reason", "message"), junk)
      .map(([name, value]) => JSON.stringify({ ...LEASE, reason: "a", message: "b", [name]: value })),
  );
  const head = fc.constantFrom(
    {},
    { ":status": 500 },
    { [LINK_HEADERS.failure]: "refused" },
    { [LINK_HEADERS.failure]: "?" },
  );
  const holds = async (method, answer) => {
    const outcome = await outcomeOf(method, answer);
    if (!(outcome instanceof Error)) return void linkProtocol.methods[method].output.parse(outcome);
    expect(outcome).toBeInstanceOf(answer.head[LINK_HEADERS.failure] === "refused" ? SimhostError : NoAnswerError);
  };
  const method = fc.oneof(fc.constant("lease"), fc.constantFrom(...Object.keys(linkProtocol.methods)));
  await fc.assert(fc.asyncProperty(method, fc.record({ head, body }), holds), seeded(100));
});

test("damaged frames fail the call with a reason, and nothing else", async () => {
  const holds = async (harm, which) => {
    let count = 0;
    const carry = (whole) => [count++ === which ? harm(whole) : whole];
    const outcome = await outcomeOf("lease", { body: JSON.stringify(LEASE), carry }, 100);
    expect(outcome).toSatisfy(
      (one) => one.reason === "host_unreachable" || linkProtocol.methods.lease.output.safeParse(one).success,
    );
  };
  await fc.assert(fc.asyncProperty(damage, fc.nat(2), holds), seeded(40));
});

test("an answer that is too large is no answer", async () => {
  const body = JSON.stringify({ ...LEASE, padding: "x".repeat(5 * 2 ** 20) });
  expect(await outcomeOf("lease", { body })).toBeInstanceOf(NoAnswerError);
});

test("a hello is read as it was written, and any other header is refused without a throw", async () => {
  const holds = (release, other) => {
    const hello = { hostId: "host-1", release, versions: { min: 1, max: 1 }, linkedTo: [] };
    expect(helloSchema.parse(fromHeader(toHeader(hello)))).toEqual(hello);
    expect(helloSchema.safeParse(fromHeader(other)).success).toBe(false);
  };
  const release = fc.string({ unit: "binary", minLength: 1, maxLength: 40 });
  await fc.assert(fc.property(release, fc.oneof(anyText, junk.map(toHeader)), holds), seeded(100));
});
