import { readFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { Link } from "../../src/client/relay/link.ts";
import { readLines } from "../../src/system/net/lines.ts";

const ASK_EVERY_MS = 100;

/**
 * Sends numbered questions to the browser over a relay's stream, which resumes by itself, and records the number on each
 * answer. It goes on until the host ends the stream, or `signal` aborts.
 */
export async function converse({ history, proxy, caFile }, { userId, credentialId, token }, { id: leaseId }, signal) {
  const fields = { user: userId, leaseId, openedWith: credentialId };
  let link = null;
  let device = null;
  const opened = await history.record({ ...fields, op: "connect" }, async () => {
    link = await Link.open({ url: proxy.url, token, ca: readFileSync(caFile, "utf8") }, leaseId);
    signal.addEventListener("abort", () => link.close());
    if (!signal.aborted) device = await link.request("/cdp");
    return signal.aborted ? { outcome: "closed" } : {};
  });
  const answers = device && readLines(device, 2 ** 20)[Symbol.asyncIterator]();
  for (let [asked, { outcome }] = [1, opened]; outcome === "ok" && !signal.aborted; asked++) {
    ({ outcome } = await history.record({ ...fields, op: "stream", asked }, async () => {
      device.write(`${JSON.stringify({ id: asked, method: "Browser.getVersion" })}\n`);
      const { value, done } = await answers.next().catch(() => ({ done: true }));
      if (done) return { outcome: link.ended.reason?.reason ?? "closed" };
      return { answered: Number(/"id":(\d+)/.exec(value)?.[1]) };
    }));
    await pause(ASK_EVERY_MS);
  }
  link?.close();
}
