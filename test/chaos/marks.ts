/** Users leave marks on their devices and read them back, which shows whether anybody else has been there. */
import { once } from "node:events";
import { appendFileSync, constants, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";

const marksIn = (text) => [...new Set(text.match(/mark-\d+/g))];

/** Keeps each mark in a cookie, and lists those that the browser has. A visit proves that a command ran. */
export async function startSite(history) {
  const server = createServer((request, response) => {
    const [mark] = marksIn(request.url);
    if (!mark) return response.writeHead(404).end();
    history.add({ op: "visit", mark });
    const all = marksIn(`${request.headers.cookie} ${mark}`).map((one) => `<p>${one}</p>`);
    response.writeHead(200, { "content-type": "text/html", "set-cookie": `${mark}=1; max-age=3600` });
    response.end(`<!doctype html>${all.join("")}<p>end of marks</p>`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close().closeAllConnections() };
}

/** An instant device visits no site, and keeps a diary instead. */
export function readDiaries({ diaries, history }) {
  for (const deviceId of readdirSync(diaries)) {
    for (const line of readFileSync(join(diaries, deviceId), "utf8").trim().split("\n")) {
      const at = Number.parseInt(line, 10);
      history.add({ op: "visit", start: at, end: at, mark: marksIn(line)[0], deviceId });
    }
  }
}

export class Marks {
  #count = 0;
  #world;

  constructor(world) {
    this.#world = world;
  }

  leave(credential, lease) {
    const mark = `mark-${++this.#count}`;
    const { platform } = lease.shape;
    if (platform === "web")
      return this.command("mark", credential, lease, ["open", `${this.#world.site.url}/${mark}`], { fields: { mark } });
    if (platform === "android") return this.command("mark", credential, lease, ["press", "300", "600"]);
    return this.#onSimulator("mark", credential, lease, (file) => {
      appendFileSync(file, ` ${mark} `, { flag: constants.O_WRONLY | constants.O_APPEND });
      return { mark };
    });
  }

  /** An emulator's marks are a count of taps. */
  read(credential, lease) {
    if (lease.shape.platform === "ios")
      return this.#onSimulator("read", credential, lease, (file) => ({ marks: marksIn(readFileSync(file, "latin1")) }));
    const read = ({ result }) => {
      const screen = JSON.stringify(result);
      const taps = /Taps: (\d+)/.exec(screen)?.[1];
      if (taps) return { taps: Number(taps) };
      return screen.includes("end of marks") ? { marks: marksIn(screen) } : { outcome: "no_page" };
    };
    return this.command("read", credential, lease, ["snapshot"], { read });
  }

  command(op, credential, { id: leaseId, lane, shape }, [command, ...positionals], { fields, flags, meta, read } = {}) {
    const params = { session: lane, command, positionals, flags, meta: { ...meta, leaseId, sessionExplicit: true } };
    const body = { jsonrpc: "2.0", id: "1", method: "agent_device.command", params };
    const all = { op, platform: shape.platform, leaseId, command, ...fields };
    return this.#world.client.call(all, credential, { path: "/rpc", body, read });
  }

  /** This goes to the simulator's files, as a native tool would. */
  #onSimulator(op, { userId }, { id: leaseId, device }, work) {
    const { machines, history } = this.#world;
    const file = join(
      machines[0].host.home,
      "allocator/devices/ios-instances",
      device.id,
      "data/Library/identity.plist",
    );
    return history.record({ op, platform: "ios", user: userId, leaseId }, async () => work(file));
  }
}
