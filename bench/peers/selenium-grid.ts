import { writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import * as z from "zod";
import { signalIfAlive } from "../../src/system/process/processes.ts";
import { ByHand } from "../by-hand.ts";
import { Client } from "../http.ts";
import { processesOf } from "../machine.ts";
import { type Contender, type Session, type Setting, sameBrowser, siteUrl } from "./contender.ts";
import type { SeleniumTools } from "./selenium-tools.ts";
import { freePort, startServer } from "./server-process.ts";

const READY = /"ready":\s*true/;
const JSON_TYPE = { "content-type": "application/json; charset=utf-8" };
/** Selenium Manager would download drivers, and report its use. */
const NO_MANAGER = { SE_OFFLINE: "true", SE_AVOID_STATS: "true" };

const replySchema = z.object({ value: z.unknown() });

function capabilities(): object {
  const { path, model, flags } = sameBrowser();
  const mobileEmulation = { deviceMetrics: { width: model.width, height: model.height, pixelRatio: model.pixelRatio } };
  return {
    alwaysMatch: { browserName: "chrome", "goog:chromeOptions": { binary: path, args: flags, mobileEmulation } },
  };
}

/** Speaks WebDriver itself, on a connection that it keeps open, so no client library adds to the Grid's time. */
async function openAt(url: string, setting: Setting): Promise<Session> {
  const client = new Client(url, "");
  const post = async (path: string, body: object): Promise<unknown> =>
    replySchema.parse(JSON.parse(await client.text("POST", path, JSON.stringify(body), JSON_TYPE))).value;
  const { sessionId } = z
    .object({ sessionId: z.string() })
    .parse(await post("/session", { capabilities: capabilities() }));
  const session = `/session/${sessionId}`;
  await post(`${session}/url`, { url: siteUrl(setting) });
  return {
    evaluate: (expression) => post(`${session}/execute/sync`, { script: `return ${expression}`, args: [] }),
    [Symbol.asyncDispose]: async (): Promise<void> => {
      await client.text("DELETE", session).finally(() => client.close());
    },
  };
}

function configuration(port: number, slots: number, chromedriver: string): string {
  return `[server]
host = "127.0.0.1"
port = ${port}
[logging]
tracing = false
log-level = "WARNING"
[node]
selenium-manager = false
detect-drivers = false
override-max-sessions = true
max-sessions = ${slots}
session-timeout = 3600
[[node.driver-configuration]]
display-name = "Chromium"
max-sessions = ${slots}
webdriver-executable = ${JSON.stringify(chromedriver)}
stereotype = '{"browserName": "chrome"}'
`;
}

/** The standalone role, in which all parts of the Grid call each other inside one process. */
export async function startGrid({ java, chromedriver, jar }: SeleniumTools, setting: Setting): Promise<Contender> {
  await using starting = new AsyncDisposableStack();
  const [hand, port] = [starting.use(new ByHand(setting.scratch)), await freePort()];
  const [config, url] = [join(hand.dir, "grid.toml"), `http://127.0.0.1:${port}`];
  writeFileSync(config, configuration(port, setting.slots, chromedriver));
  const args = [`-Djava.io.tmpdir=${hand.dir}`, "-jar", jar, "standalone", "--config", config];
  const grid = await startServer(hand, { file: java, args, env: NO_MANAGER, url: `${url}/status`, whenReady: READY });
  const started = starting.move();
  return {
    dir: hand.dir,
    open: () => openAt(url, setting),
    openDirectly: async (): Promise<Session> => {
      const own = await freePort();
      const driver = `http://127.0.0.1:${own}`;
      await startServer(hand, {
        file: chromedriver,
        args: [`--port=${own}`],
        url: `${driver}/status`,
        whenReady: READY,
      });
      return openAt(driver, setting);
    },
    crashes: { server: grid.crash },
    crashOneDriver: async (): Promise<void> => {
      const driver = (await processesOf(hand.dir)).find((row) => basename(row.args()[0] ?? "") === "chromedriver");
      if (!driver) throw new Error("The Grid runs no chromedriver");
      await signalIfAlive(driver, "SIGKILL");
    },
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
}
