import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";

export const SERVICES = ["supervisor", "allocator", "daemon", "frontend"] as const;
export type Service = (typeof SERVICES)[number];
/** Whatever has a lock, a socket and a log in a home. A gateway's home holds only the gateway. */
export type Resident = Service | "gateway";
export type Capability = "client" | "admin";

/** Where everything lives. The allocator has a home of its own inside the host's. */
export class Home {
  readonly root: string;
  readonly hostConfig: string;
  readonly allocatorConfig: string;
  readonly ownerToken: string;
  readonly leaseTokenKey: string;
  readonly endedTokens: string;
  readonly webhookSecret: string;
  readonly databaseUrl: string;
  readonly membership: string;
  readonly pin: string;
  readonly releases: string;
  readonly launcher: string;
  readonly stopMark: string;
  readonly startFailure: string;
  readonly tls: string;
  readonly logins: string;
  readonly signInPage: string;
  readonly relaySocket: string;
  readonly engines: string;
  readonly phones: string;
  readonly uploads: string;
  readonly artifacts: string;
  readonly devices: string;
  readonly bootLogs: string;
  readonly browserTrials: string;

  constructor(root: string) {
    this.root = resolve(root);
    this.hostConfig = this.#of("daemon", "config.json");
    this.allocatorConfig = this.#of("allocator", "config.json");
    this.ownerToken = this.path("secrets", "owner.token");
    this.leaseTokenKey = this.path("secrets", "lease-token.key");
    this.endedTokens = this.path("ended-tokens");
    this.webhookSecret = this.path("secrets", "webhook.secret");
    this.databaseUrl = this.path("secrets", "database.url");
    this.membership = this.path("secrets", "fleet.json");
    this.pin = this.path("release.json");
    this.releases = this.path("releases");
    this.launcher = this.path("launcher.mjs");
    this.stopMark = this.path("run", "stopped");
    this.startFailure = this.path("run", "start-failure.json");
    this.tls = this.path("tls");
    this.logins = this.path("logins");
    this.signInPage = this.path("secrets", "sign-in.html");
    this.relaySocket = this.path("run", "relay.sock");
    this.engines = this.path("engines");
    this.phones = this.path("phones");
    this.uploads = this.path("uploads");
    this.artifacts = this.path("artifacts");
    this.devices = this.#of("allocator", "devices");
    this.bootLogs = this.path("logs", "boots");
    this.browserTrials = this.#of("allocator", "run", "trials");
  }

  static fromEnvironment(): Home {
    const configured = process.env.SIMHOST_HOME?.replace(/^~(?=\/|$)/, homedir());
    return new Home(configured || join(homedir(), ".simhost"));
  }

  path(...parts: string[]): string {
    return join(this.root, ...parts);
  }

  #of(service: Resident, ...parts: string[]): string {
    return this.path(service === "allocator" ? "allocator" : "", ...parts);
  }

  database(service: Resident): string {
    return this.#of(service, "state", `${service}.db`);
  }

  runFile(service: Resident, extension: "sock" | "lock" | "pid"): string {
    return this.#of(service, "run", `${service}.${extension}`);
  }

  log(service: Resident | "service"): string {
    return this.path("logs", `${service}.log`);
  }

  credentialFile(service: Resident, capability: Capability): string {
    return this.#of(service, "secrets", `${service}.${capability}`);
  }

  credential(service: Resident, capability: Capability): string {
    return readFileSync(this.credentialFile(service, capability), "utf8").trim();
  }
}

export const CAPABILITIES: Record<Resident, readonly Capability[]> = {
  gateway: ["admin"],
  supervisor: ["admin"],
  frontend: ["admin"],
  daemon: ["client", "admin"],
  allocator: ["client", "admin"],
};
