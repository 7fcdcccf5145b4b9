import { PassThrough } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { Shares } from "../../src/api/http/shares.ts";

const MIB = 2 ** 20;
const REFUSED = { reason: "too_many_requests" };

/** Time stands still, so every request comes at once. */
function sharesAtOneMoment() {
  const now = vi.spyOn(performance, "now").mockReturnValue(1e6);
  onTestFinished(() => now.mockRestore());
  const shares = new Shares();
  return (userId, route, headers = {}) => {
    const out = Object.assign(new PassThrough(), { setHeader: vi.fn(), setTimeout: vi.fn() });
    return { out, turn: shares.enter(userId, route, headers, out) };
  };
}

function finished({ out, turn }) {
  out.emit("close");
  return turn;
}

test("a user is paced only while another uses the host, after a burst, and the other is not", async () => {
  const enter = sharesAtOneMoment();
  const calls = (userId, count) => Array.from({ length: count }, () => finished(enter(userId, "/v1/status")));
  const waitingOf = (turns) => turns.filter(({ waiting }) => waiting);
  expect(waitingOf(calls("alice", 5000))).toEqual([]);
  expect(waitingOf(calls("bob", 500))).toEqual([]);

  const outcomes = await Promise.allSettled(waitingOf(calls("alice", 100)).map(({ waiting }) => waiting));
  expect(outcomes.filter(({ status }) => status === "fulfilled")).toHaveLength(50);
  expect(outcomes.at(-1).reason).toMatchObject(REFUSED);
  expect(enter("alice", "/rpc").turn.waiting).toBeUndefined();
});

test("one user's bodies hold a bounded amount of memory, and a small request always fits", async () => {
  const enter = sharesAtOneMoment();
  const large = () => enter("alice", "/rpc", { "content-length": String(MIB) });
  const admitted = Array.from({ length: 16 }, large);
  await expect(large().turn.waiting).rejects.toMatchObject(REFUSED);
  const small = enter("alice", "/rpc", { "content-length": "5000" }).turn;
  expect(small.waiting).toBeUndefined();
  expect(() => small.brings(MIB)).toThrow("16 MiB");
  finished(admitted[0]);
  expect(large().turn.waiting).toBeUndefined();
});

test("a user's oldest unread replies are cut off, by their size and by their age, and never another's", () => {
  const enter = sharesAtOneMoment();
  const requests = ["bob", "alice", "alice", "alice"].map((userId) => enter(userId, "/rpc"));
  for (const { turn, out } of requests) {
    turn.replies(30 * MIB);
    out.write(Buffer.alloc(MIB));
  }
  expect(requests.map(({ out }) => out.destroyed)).toEqual([false, true, false, false]);
  const [[, onSilence]] = requests[0].out.setTimeout.mock.calls;
  onSilence();
  expect(requests[0].out.destroyed).toBe(true);
});
