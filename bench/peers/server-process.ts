import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import type { ByHand } from "../by-hand.ts";
import { until } from "../host.ts";

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

type Server = { file: string; args: string[]; env?: NodeJS.ProcessEnv; url: string; whenReady: RegExp };

/** Returns once `url` says that it is ready. `crash` kills it and starts it again, as a service manager would. */
export async function startServer(
  hand: ByHand,
  { file, args, env, url, whenReady }: Server,
): Promise<{ crash: () => Promise<void> }> {
  async function start(): Promise<ChildProcess> {
    const child = hand.spawn(file, args, { TMPDIR: hand.dir, ...env });
    let said = "";
    child.stdout?.on("data", (data) => (said = `${said}${data}`.slice(-2000)));
    await until(async () => {
      if (child.exitCode !== null) throw new Error(`${file} ${args.join(" ")} exited with ${child.exitCode}. ${said}`);
      const answer = fetch(url, { signal: AbortSignal.timeout(10_000) }).then((response) => response.text());
      return whenReady.test(await answer.catch(() => ""));
    }, 200);
    return child;
  }
  let running = await start();
  return {
    crash: async (): Promise<void> => {
      running.kill("SIGKILL");
      await once(running, "exit");
      running = await start();
    },
  };
}
