import { Writable } from "node:stream";
import { expect, test } from "vitest";
import { RemoteClient } from "../../src/device/web/cdp/remote-client.ts";

const chunkReport = (dataLength) => ({ method: "Network.dataReceived", params: { dataLength } });

function listeningClient() {
  const heard = [];
  const out = new Writable({ write: (text, _encoding, done) => done(void heard.push(JSON.parse(text))) });
  return { client: new RemoteClient({ out, separator: "\n", closed: new AbortController().signal }), heard };
}

test("reports of a response's chunks keep their place among other events, and arrive when nothing follows", async () => {
  const { client, heard } = listeningClient();
  const events = [chunkReport(1), chunkReport(2), { method: "Network.loadingFinished", params: {} }, chunkReport(3)];
  for (const event of events) client.hear(event);
  await expect.poll(() => heard).toEqual(events);
  client.hear(chunkReport(4));
  await expect.poll(() => heard).toEqual([...events, chunkReport(4)]);
});
