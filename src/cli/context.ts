import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import type { HostApi } from "../client/host-api.ts";
import { LocalHost, RESTART_WAIT_MS } from "../client/local-host.ts";
import { RemoteHost } from "../client/remote-host.ts";
import { messageOf, SimhostError } from "../contract/errors.ts";
import type { Caller } from "../contract/protocol.ts";
import type { SupervisorProtocol } from "../contract/supervisor-protocol.ts";
import { connectFrontend } from "../frontend/client.ts";
import { connectSupervisor } from "../supervisor/client.ts";
import { Home, SERVICES, type Service } from "../system/home.ts";
import { runningProcess } from "../system/service-record.ts";
import { LOCAL, type Login, Logins } from "./logins.ts";
import { Output } from "./output.ts";

export type GlobalOptions = { json?: boolean; host?: string };
export type Processes = Record<Service, { pid: number } | null>;

function loginFromEnvironment(): Login | undefined {
  const [url, token, ca] = ["URL", "TOKEN", "CA"].map((name) => process.env[`SIMHOST_${name}`]?.trim() || undefined);
  if (url === undefined && token === undefined) return undefined;
  if (url === undefined || token === undefined) {
    const hint = "Set both, or unset both to use your login or the host on this machine.";
    throw new SimhostError("invalid_request", "SIMHOST_URL and SIMHOST_TOKEN go together, and only one is set.", hint);
  }
  if (URL.parse(url)?.protocol !== "https:") {
    throw new SimhostError("invalid_request", "SIMHOST_URL is not an https:// URL.", "Write it as https://HOST:PORT.");
  }
  if (!/^[!-~]+$/.test(token))
    throw new SimhostError("invalid_request", "SIMHOST_TOKEN is not a token.", "Copy it again.");
  return { url: url.replace(/\/+$/, ""), token, caFile: ca && resolve(ca) };
}

function readCa(caFile: string): string {
  try {
    return readFileSync(caFile, "utf8");
  } catch (error) {
    const hint = "Correct SIMHOST_CA, or run `simhost login` again.";
    throw new SimhostError("invalid_request", `The host's CA file cannot be read: ${messageOf(error)}.`, hint);
  }
}

/** Who is calling: a remote user, by `--host`, the environment or the last login; otherwise the owner of the home. */
export class Context {
  readonly out: Output;
  readonly home = Home.fromEnvironment();
  readonly logins = new Logins(this.home);
  readonly hostName: string | undefined;

  constructor({ json = false, host }: GlobalOptions) {
    this.out = new Output(json);
    this.hostName = host;
  }

  remoteLogin(): Login | undefined {
    if (this.hostName !== undefined) return this.hostName === LOCAL ? undefined : this.logins.get(this.hostName);
    const current = (): Login | undefined => {
      const name = this.logins.current();
      return name === undefined ? undefined : this.logins.get(name);
    };
    return loginFromEnvironment() ?? current();
  }

  async host(): Promise<HostApi> {
    return this.remoteLogin() ? this.overHttps() : new LocalHost(await this.runningHome());
  }

  async overHttps(): Promise<RemoteHost> {
    const { url, token, caFile } = await this.httpsLogin();
    return new RemoteHost({ url, token, ca: caFile && readCa(caFile) });
  }

  /** The address and token that other programs use. For the owner, that is the `owner` user's. */
  async httpsLogin(): Promise<Login> {
    const login = this.remoteLogin();
    if (login) return login;
    const home = await this.runningHome();
    const { url, caFile } = await connectFrontend(home, RESTART_WAIT_MS).call("endpoint", {});
    return { url, caFile, token: new LocalHost(home).token };
  }

  ownerHome(): Home {
    const login = this.remoteLogin();
    if (!login) return this.home;
    throw new SimhostError(
      "forbidden",
      `Only a host's owner can do this, on its machine. You are a remote user of ${login.url}.`,
      "To act on the host of this machine instead, add `--host local`.",
    );
  }

  async processes(): Promise<Processes> {
    const entries = SERVICES.map(async (service) => {
      const running = await runningProcess(this.home, service);
      return [service, running ? { pid: running.pid } : null];
    });
    return Object.fromEntries(await Promise.all(entries));
  }

  async supervisor(): Promise<Caller<SupervisorProtocol>> {
    const home = await this.runningHome();
    if (await runningProcess(home, "supervisor")) return connectSupervisor(home, 1000);
    throw new SimhostError("supervisor_down", "The host's supervisor is not running.", "Run `simhost start --detach`.");
  }

  async runningHome(): Promise<Home> {
    const home = this.ownerHome();
    const { supervisor, allocator, daemon, frontend } = await this.processes();
    if (supervisor || (allocator && daemon && frontend)) return home;
    throw new SimhostError(
      "host_not_running",
      `The host in ${home.root} is ${allocator || daemon || frontend ? "only partly" : "not"} running.`,
      "Start it with `simhost start --detach`, or use someone else's host with `simhost login`.",
    );
  }
}

/** Wraps a command's body for commander. The body returns the exit code, or nothing for success. */
export type Action = <A extends unknown[]>(
  body: (context: Context, ...args: A) => Promise<number | undefined>,
) => (...args: A) => Promise<void>;

/** Loaded on demand, as it brings in SQLite and the logger, which most commands do not need. */
export function launcher(): Promise<typeof import("../supervisor/launch.ts")> {
  return import("../supervisor/launch.ts");
}
