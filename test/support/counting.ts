import { expect, onTestFinished } from "vitest";
import { pageSaying, serveLocally } from "./streams.ts";

/** A page that holds one connection open, and shows how many numbers have come over it in order. */
const COUNTING_PAGE = `counting<p></p><script>
  let last = 0;
  const source = new EventSource("/numbers");
  const show = (text) => (document.querySelector("p").textContent = text);
  source.onmessage = ({ data }) => (Number(data) === ++last ? show("got " + last) : source.onerror());
  source.onerror = () => (source.close(), show("broken"));
</script>`;

/** Opens that page through a reversed port. Returns a check that its one connection still carries every number. */
export async function startCounting(alice, sdk) {
  let sent = 0;
  const port = await serveLocally((request, response) => {
    if (request.url !== "/numbers") return pageSaying(COUNTING_PAGE)(request, response);
    response.setHeader("content-type", "text/event-stream");
    const timer = setInterval(() => response.write(`data: ${++sent}\n\n`), 100);
    response.on("close", () => clearInterval(timer));
  });
  const { lease } = await alice.acquire({ lane: "work" });
  const notices = [];
  const { close } = await sdk.connect(lease.id, { reverse: [`3000:${port}`], onNotice: (text) => notices.push(text) });
  onTestFinished(close);
  await alice.command("work", "open", ["http://localhost:3000"]);
  const expectCounting = async () => {
    const soFar = sent;
    await expect.poll(async () => Number(/got (\d+)/.exec(await alice.pageText("work"))?.[1])).toBeGreaterThan(soFar);
  };
  await expectCounting();
  return { expectCounting, notices };
}
