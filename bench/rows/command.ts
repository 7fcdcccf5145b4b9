import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { stockCliModule } from "../../src/agent-device/packages.ts";
import { announcementSchema } from "../../src/daemon/engine/engine-processes.ts";
import { readRecord } from "../../src/system/fs/files.ts";
import { readLines } from "../../src/system/net/lines.ts";
import { ByHand } from "../by-hand.ts";
import { type Figure, interleave, median, rounds, timed } from "../figures.ts";
import { BenchHost, ENGINE_COMMAND } from "../host.ts";
import { Client } from "../http.ts";

async function startProxy(hand: ByHand, stateDir: string): Promise<Client> {
  const token = crypto.randomUUID();
  const { stdout } = hand.spawn(process.execPath, [stockCliModule(), "proxy", "--state-dir", stateDir], {
    AGENT_DEVICE_DAEMON_AUTH_TOKEN: token,
  });
  for await (const line of stdout ? readLines(stdout.iterator({ destroyOnReturn: false }), 2 ** 16) : []) {
    const url = /http:\/\/127\.0\.0\.1:\d+/.exec(line)?.[0];
    if (url) return new Client(url, token);
  }
  throw new Error("The stock proxy did not start");
}

/** For a host that has one engine. */
export async function engineAndProxy(
  host: BenchHost,
  hand: ByHand,
): Promise<{ engine: Client; proxy: Client; httpPort: number; token: string }> {
  const [folder = ""] = readdirSync(host.home.engines).filter((name) => !name.startsWith("."));
  const stateDir = join(host.home.engines, folder, "state");
  const announced = (): ReturnType<typeof announcementSchema.parse> =>
    announcementSchema.parse(readRecord(join(stateDir, "daemon.json"), announcementSchema));
  const { httpPort, token } = announced();
  const [engine, proxy] = [new Client(`http://127.0.0.1:${httpPort}`, token), await startProxy(hand, stateDir)];
  if (announced().token !== token) throw new Error("The stock proxy started an engine of its own");
  return { engine, proxy, httpPort, token };
}

/** One engine, reached directly, through the stock proxy and through the host. */
export async function commandLatency(scale: number): Promise<Figure[]> {
  await using host = await BenchHost.start("real");
  await using hand = new ByHand(host.scratch);
  const { lane } = await host.acquire();
  await host.client.command(lane, "open");
  const { engine, proxy, httpPort, token } = await engineAndProxy(host, hand);

  const hop = [join(host.scratch, "relay.sock"), String(httpPort)];
  await hand.serve("bare-relay.ts", ...hop);
  const barePort = await hand.serve("bare-relay.ts", ...hop, join(host.home.tls, "server"));
  const relays = new Client(`https://127.0.0.1:${barePort}`, token, readFileSync(host.endpoint.caFile, "utf8"));

  const { direct, proxied, hosted, bare } = await interleave(rounds(3000, scale), rounds(1000, scale), {
    direct: () => timed(() => engine.command("lease", ENGINE_COMMAND)),
    proxied: () => timed(() => proxy.command("lease", ENGINE_COMMAND)),
    bare: () => timed(() => relays.command("lease", ENGINE_COMMAND)),
    hosted: () => timed(() => host.client.command(lane, ENGINE_COMMAND)),
  });
  for (const client of [engine, proxy, relays]) client.close();
  const engineMs = median(direct);
  const added = (samples: number[]): number[] => samples.map((ms) => ms - engineMs);
  return [
    {
      name: "Latency added to a command, beside `agent-device proxy`",
      unit: "ms",
      ours: added(hosted),
      baseline: added(proxied),
      target: 1.2,
    },
    { name: "The same for two relays that only pass it on", unit: "ms", ours: added(bare), baseline: added(proxied) },
    { name: "That command, straight to the engine", unit: "ms", ours: direct },
  ];
}
