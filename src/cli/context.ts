import type { Command, CommandOptions } from "commander";
import { connectAllocator } from "../allocator/client.ts";
import { Connection } from "../client/connection.ts";
import { RESTART_WAIT_MS } from "../client/local-host.ts";
import { Simhost } from "../client/simhost.ts";
import type { AllocatorProtocol } from "../contract/allocator-protocol.ts";
import type { DaemonProtocol } from "../contract/daemon-protocol.ts";
import { messageOf, SimhostError } from "../contract/errors.ts";
import type { FrontendProtocol } from "../contract/frontend-protocol.ts";
import type { GatewayProtocol } from "../contract/gateway-protocol.ts";
import type { Caller, CallOptions } from "../contract/protocol.ts";
import type { SupervisorProtocol } from "../contract/supervisor-protocol.ts";
import { connectDaemon, connectDaemonPatiently } from "../daemon/client.ts";
import { connectFrontendPatiently } from "../frontend/client.ts";
import { connectGateway, gatewayHomeIn, installGateway } from "../home/gateway-home.ts";
import { install } from "../home/install.ts";
import type { Home } from "../home/paths.ts";
import { runningProcess } from "../home/service-record.ts";
import { connectSupervisor } from "../supervisor/client.ts";
import { type GlobalOptions, Output } from "./output/output.ts";

/** What the supervisor, the allocator and the daemon all offer. */
type Upkeep = {
  call(method: "reloadConfig", input: object): Promise<unknown>;
  call(method: "checkHistory", input: object, options: CallOptions): Promise<string[]>;
};

/** What a command works with: the host that it addresses, and where its output goes. */
export class Context extends Connection {
  readonly out: Output;
  readonly simhost = new Simhost(this);

  constructor(options: GlobalOptions) {
    super({ host: options.host });
    this.out = new Output(options);
  }

  /** The owner's home, which is installed first if it is new. */
  installedHome(): Home {
    const home = this.ownerHome();
    install(home);
    return home;
  }

  /** A gateway's commands act on this machine, whichever host or gateway its user is logged in to. */
  get gatewayHome(): Home {
    return gatewayHomeIn(this.home);
  }

  installedGatewayHome(): Home {
    installGateway(this.gatewayHome);
    return this.gatewayHome;
  }

  async gateway(): Promise<Caller<GatewayProtocol>> {
    const home = this.gatewayHome;
    if (await runningProcess(home, "gateway")) return connectGateway(home, RESTART_WAIT_MS);
    const hint = "Run this on a gateway's machine, or start one here with `simhost gateway start --detach`.";
    throw new SimhostError("gateway_not_running", `No gateway is running for ${this.home.root}.`, hint);
  }

  async allocator(waitMs = RESTART_WAIT_MS): Promise<Caller<AllocatorProtocol>> {
    return connectAllocator(await this.runningHome(), "admin", waitMs);
  }

  async frontend(): Promise<Caller<FrontendProtocol>> {
    return connectFrontendPatiently(await this.runningHome());
  }

  async daemon(): Promise<Caller<DaemonProtocol>> {
    return connectDaemonPatiently(await this.runningHome(), "admin");
  }

  /** For what the owner has had the allocator do, which the daemon would otherwise not hear of. */
  async audit(action: string, subject: string): Promise<void> {
    await (await this.daemon())
      .call("noteOwnerAction", { action, subject })
      .catch((error: unknown) => this.out.note(`This was done, but is not in the audit. ${messageOf(error)}`));
  }

  /** Whichever of the supervisor, the allocator and the daemon are running. */
  async runningServices(): Promise<Upkeep[]> {
    const { supervisor, allocator, daemon } = await this.processes();
    return [
      supervisor && connectSupervisor(this.home, RESTART_WAIT_MS),
      allocator && connectAllocator(this.home, "admin", RESTART_WAIT_MS),
      daemon && connectDaemon(this.home, "admin", RESTART_WAIT_MS),
    ].filter((service) => service !== null);
  }

  async supervisor(): Promise<Caller<SupervisorProtocol>> {
    const home = await this.runningHome();
    if (await runningProcess(home, "supervisor")) return connectSupervisor(home, 1000);
    throw new SimhostError("supervisor_down", "The host's supervisor is not running.", "Run `simhost start --detach`.");
  }
}

/** Gets the command's arguments and then its options. It returns the exit code, or nothing for success. */
export type CommandBody<A extends unknown[]> = (context: Context, ...args: A) => Promise<number | undefined>;

export function addCommand<A extends unknown[]>(
  parent: Command,
  name: string,
  body: CommandBody<A>,
  options?: CommandOptions,
): Command {
  const command = parent.command(name, options);
  return command.action(async (...args) => {
    process.exitCode = await body(new Context(command.optsWithGlobals()), ...(args as A));
  });
}
