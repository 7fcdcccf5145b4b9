import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { duplexPair } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { Uploads } from "../../src/device/web/uploads.ts";

const MIB = 2 ** 20;

function uploadsWithRoom(roomBytes) {
  const dir = mkdtempSync(join(tmpdir(), "simhost-uploads-"));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  const uploads = new Uploads(dir, roomBytes);
  const begin = (name, size) => {
    const [user, device] = duplexPair();
    const connection = { accept: () => device, closed: new AbortController().signal, noteUse: () => {} };
    const received = uploads.receive({ name, size }, connection);
    const finish = async () => (await Promise.all([text(user.end("x".repeat(size))), received]))[0];
    return { received, finish };
  };
  return { uploads, begin };
}

test("the oldest upload makes room for a new one, and one that is still arriving never does", async () => {
  const { uploads, begin } = uploadsWithRoom(3 * MIB);
  const arriving = begin("arriving.txt", MIB);
  const [old, recent] = [await begin("old.txt", MIB).finish(), await begin("recent.txt", MIB).finish()];
  const oldPath = uploads.pathOf(old);

  await begin("new.txt", MIB).finish();
  expect(uploads.pathOf(old)).toBeUndefined();
  await expect.poll(() => existsSync(oldPath)).toBe(false);

  await expect(begin("large.txt", 2 * MIB + 1).received).rejects.toMatchObject({ reason: "request_too_large" });
  for (const id of [recent, await arriving.finish()]) expect(readFileSync(uploads.pathOf(id))).toHaveLength(MIB);
});

test("clearing deletes every upload, and new ones still arrive", async () => {
  const { uploads, begin } = uploadsWithRoom();
  const id = await begin("a.txt", 1).finish();
  const path = uploads.pathOf(id);
  await uploads.clear();
  expect([uploads.pathOf(id), existsSync(path)]).toEqual([undefined, false]);
  expect(readFileSync(uploads.pathOf(await begin("b.txt", 2).finish()), "utf8")).toBe("xx");
});
