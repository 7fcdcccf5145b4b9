import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { Lease } from "../contract/api.ts";
import { SimhostError } from "../contract/errors.ts";
import { connectFrontendPatiently } from "../frontend/client.ts";
import { Home } from "../home/paths.ts";
import type { HostApi } from "./host-api.ts";
import { JobHost } from "./job-host.ts";
import { LocalHost } from "./local-host.ts";
import { connectionOf, LOCAL, type Login, Logins } from "./logins.ts";
import { RemoteHost } from "./remote-host.ts";
import { type Processes, processesOf, requireRunning } from "./running-host.ts";

export type ConnectOptions = {
  /** The address of a remote host. It needs `token`, and also `caFile` if the host's certificate is from a private CA. */
  url?: string;
  token?: string;
  caFile?: string;
  /** The name of a login, or `local` for the host on this machine. */
  host?: string;
  /** The home folder to use instead of SIMHOST_HOME. */
  home?: string;
};

/** The host as one job sees it, and the way to the token of the lease that the job then takes. */
export type Job = { host: HostApi; tokenOf: (lease: Lease) => Promise<string | undefined> };

type Waiter = { waitMs?: number };

function loginFromEnvironment(): Login | undefined {
  const [url, token, caFile] = ["URL", "TOKEN", "CA"].map(
    (name) => process.env[`SIMHOST_${name}`]?.trim() || undefined,
  );
  return loginFrom({ url, token, caFile }, ["SIMHOST_URL", "SIMHOST_TOKEN"]);
}

function loginFrom({ url, token, caFile }: Partial<Login>, [urlName, tokenName]: string[]): Login | undefined {
  if (url === undefined && token === undefined) return undefined;
  if (url === undefined || token === undefined) {
    const hint = "Set both, or unset both to use your login or the host on this machine.";
    throw new SimhostError("invalid_request", `${urlName} and ${tokenName} must both be set, but only one is.`, hint);
  }
  if (URL.parse(url)?.protocol !== "https:") {
    throw new SimhostError("invalid_request", `${urlName} is not an https:// URL.`, "Write it as https://HOST:PORT.");
  }
  if (!/^[!-~]+$/.test(token))
    throw new SimhostError("invalid_request", `${tokenName} is not a valid token.`, "Copy the token again.");
  return { url: url.replace(/\/+$/, ""), token, caFile: caFile && resolve(caFile) };
}

/** Decides who is calling. `--host`, the environment or the last login make a remote user; otherwise it is the owner. */
export class Connection {
  readonly home: Home;
  readonly logins: Logins;
  readonly hostName: string | undefined;
  readonly #given: Login | undefined;

  constructor({ home, host, ...given }: ConnectOptions) {
    this.home = home === undefined ? Home.fromEnvironment() : new Home(home);
    this.logins = new Logins(this.home);
    this.hostName = host;
    this.#given = loginFrom(given, ["url", "token"]);
  }

  remoteLogin(): Login | undefined {
    if (this.#given) return this.#given;
    if (this.hostName !== undefined) return this.hostName === LOCAL ? undefined : this.logins.get(this.hostName);
    const fromEnvironment = loginFromEnvironment();
    if (fromEnvironment) return fromEnvironment;
    const current = this.logins.current();
    return current === undefined ? undefined : this.logins.get(current);
  }

  async host(waiter?: Waiter): Promise<HostApi> {
    return this.remoteLogin() ? this.overHttps() : new LocalHost(await this.runningHome(waiter));
  }

  /** For seats, which are processes on the host's own machine. */
  async localHost(waiter?: Waiter): Promise<LocalHost> {
    const login = this.remoteLogin();
    if (!login) return new LocalHost(await this.runningHome(waiter));
    const hint = "Use `simhost acquire --platform ios` instead, or add `--host local` for the host on this machine.";
    throw new SimhostError(
      "seat_not_local",
      `Seats work only on the host's own machine, and you are a remote user of ${login.url}.`,
      hint,
    );
  }

  async overHttps(): Promise<RemoteHost> {
    return new RemoteHost(connectionOf(await this.httpsLogin()));
  }

  async hostForJob(waiter?: Waiter): Promise<Job> {
    const login = this.remoteLogin();
    if (login) {
      const host = new JobHost(connectionOf(login));
      return { host, tokenOf: (lease): Promise<string | undefined> => host.tokenOf(lease) };
    }
    const home = await this.runningHome(waiter);
    const tokenOf = async ({ id: leaseId }: Lease): Promise<string> =>
      (await connectFrontendPatiently(home).call("leaseToken", { leaseId })).token;
    return { host: new LocalHost(home), tokenOf };
  }

  /** The address and token that other programs use. For the owner, that is the `owner` user's. */
  async httpsLogin(): Promise<Login> {
    const login = this.remoteLogin();
    if (login) return login;
    const home = await this.runningHome();
    const { url, publicUrl, caFile } = await connectFrontendPatiently(home).call("endpoint", {});
    return { url, publicUrl, caFile, token: new LocalHost(home).token, isOwnHost: true };
  }

  ownerHome(): Home {
    const login = this.remoteLogin();
    if (!login) return this.home;
    throw new SimhostError(
      "forbidden",
      `Only a host's owner can do this, and only on the host's machine. You are a remote user of ${login.url}.`,
      "To act on the host of this machine instead, add `--host local`.",
    );
  }

  processes(): Promise<Processes> {
    return processesOf(this.home);
  }

  /** A caller who will wait needs only a host that has been installed. */
  async runningHome({ waitMs = 0 }: Waiter = {}): Promise<Home> {
    const home = this.ownerHome();
    if (waitMs === 0 || !existsSync(home.ownerToken)) await requireRunning(home);
    return home;
  }
}
