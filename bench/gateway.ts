import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import * as z from "zod";
import type { GatewayProtocol } from "../src/contract/gateway-protocol.ts";
import type { Input, MethodName, Output } from "../src/contract/protocol.ts";
import { connectGateway, gatewayHomeIn } from "../src/home/gateway-home.ts";
import { Home } from "../src/home/paths.ts";
import { RELEASE_ROOT } from "../src/home/release.ts";
import { runningProcess } from "../src/home/service-record.ts";
import { ByHand } from "./by-hand.ts";
import { Client } from "./http.ts";

/** A real gateway on SQLite, with its default settings, in a folder of its own. */
export class BenchGateway implements AsyncDisposable {
  readonly #scratch = realpathSync(mkdtempSync(join(tmpdir(), "simhost-bench-")));
  readonly #home = gatewayHomeIn(new Home(this.#scratch));
  readonly #hand = new ByHand(this.#scratch);
  readonly #clients: Client[] = [];
  #endpoint = { url: "", caFile: "" };

  static async start(): Promise<BenchGateway> {
    const gateway = new BenchGateway();
    await gateway.resume();
    return gateway;
  }

  async resume(): Promise<void> {
    const listen = this.#endpoint.url ? [] : ["--listen", "127.0.0.1:0"];
    const started = await this.cli("start", "--detach", "--json", ...listen);
    this.#endpoint = z.object({ url: z.string(), caFile: z.string() }).parse(JSON.parse(started));
  }

  /** Runs a `simhost gateway` command. */
  async cli(...args: string[]): Promise<string> {
    const env = { PATH: process.env.PATH, SIMHOST_HOME: this.#scratch, NODE_OPTIONS: process.env.BENCH_NODE_OPTIONS };
    const argv = [join(RELEASE_ROOT, "bin", "simhost.js"), "gateway", ...args];
    return (await promisify(execFile)(process.execPath, argv, { env, timeout: 300_000 })).stdout;
  }

  ask<M extends MethodName<GatewayProtocol>>(
    method: M,
    input: Input<GatewayProtocol, M>,
  ): Promise<Output<GatewayProtocol, M>> {
    const owner = connectGateway(this.#home);
    return owner.call(method, input).finally(() => owner.close());
  }

  /** They run in one process of their own. */
  async addSimulatedHosts(count: number): Promise<void> {
    await this.#hand.serve("simulated-hosts.ts", this.#home.root, String(count));
  }

  async user(userId: string): Promise<Client> {
    const { token } = await this.ask("createToken", { userId });
    const client = new Client(this.#endpoint.url, token, readFileSync(this.#endpoint.caFile, "utf8"));
    this.#clients.push(client);
    return client;
  }

  async pid(): Promise<number> {
    const running = await runningProcess(this.#home, "gateway");
    if (!running) throw new Error("The gateway is not running");
    return running.pid;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const client of this.#clients) client.close();
    await this.#hand[Symbol.asyncDispose]();
    await this.cli("stop");
    rmSync(this.#scratch, { recursive: true, force: true });
  }
}
