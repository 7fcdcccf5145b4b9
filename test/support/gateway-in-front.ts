import { vi } from "vitest";
import { TestReplica } from "./replica.ts";

const NAME = "host-1";
const GATEWAYS_SETTING = /^(publicUrl|trustedProxies|tls\.|leases\.(maxPerUser|limits))/;
const TOKEN_METHODS = ["createToken", "rotateToken", "revokeToken", "listTokens"];

/** The gateway of a test host in the `gateway` project. It has that one host, and the users, their tokens and their limits. */
export class GatewayInFront extends TestReplica {
  #host;

  constructor(host) {
    super(host.scratch, "gateway");
    this.#host = host;
    this.configure();
  }

  /** Returns the settings that are the host's, and those that are the gateway's. */
  static split(settings) {
    const entries = Object.entries(settings);
    return [false, true].map((isGateways) =>
      Object.fromEntries(entries.filter(([key]) => GATEWAYS_SETTING.test(key) === isGateways)),
    );
  }

  answers(method) {
    return TOKEN_METHODS.includes(method);
  }

  /** Call it whenever the host has started. */
  async link() {
    if (!this.url) {
      await this.start();
      await this.admit(this.#host, NAME);
    }
    await this.untilLinked(this.#host);
    await this.untilHost(({ state }) => state === "online");
  }

  /** The gateway hears a moment later of what the owner does on the host. */
  untilHost(isSo) {
    return vi.waitUntil(async () => (await this.ask("listHosts")).hosts.some(isSo), { timeout: 60_000, interval: 20 });
  }
}
