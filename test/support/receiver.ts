import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

/** A webhook receiver on loopback. `answer` gives the status for each request, or nothing to leave it hanging. */
export async function startReceiver(answer = () => 200) {
  const received = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const delivery = { body, headers: request.headers, ...JSON.parse(body) };
    received.push(delivery);
    const status = answer(delivery);
    if (status) response.writeHead(status).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const ofType = (wanted) => received.filter(({ type }) => type === wanted);
  return { url: `http://127.0.0.1:${server.address().port}/hook/secret-path`, received, ofType };
}
