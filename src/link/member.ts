import { rmSync } from "node:fs";
import { hostname } from "node:os";
import type { Backend } from "../api/http/backend.ts";
import type { DaemonProtocol } from "../contract/daemon-protocol.ts";
import { hasReason, SimhostError, toProblem } from "../contract/errors.ts";
import type { FleetStanding, FrontendProtocol } from "../contract/frontend-protocol.ts";
import { FLEET_ROUTES, type Joined, joinedSchema } from "../contract/link-wire.ts";
import { parseInput } from "../contract/parse.ts";
import type { Caller, Input, Output } from "../contract/protocol.ts";
import { newToken } from "../contract/tokens.ts";
import { type Membership, readMembership } from "../home/membership.ts";
import type { Home } from "../home/paths.ts";
import { readManifest } from "../home/release.ts";
import { sleep, systemClock } from "../system/async/clock.ts";
import type { Loops } from "../system/async/loops.ts";
import { Mutex } from "../system/async/mutex.ts";
import { writeJsonFile } from "../system/fs/files.ts";
import { sha256 } from "../system/ids.ts";
import { Part } from "../system/part.ts";
import { readBootId } from "../system/process/machine.ts";
import { daemonHost } from "./daemon-host.ts";
import { post } from "./dial.ts";
import { Names } from "./names.ts";
import type { LinkedHost } from "./served-link.ts";
import { Uplinks } from "./uplinks.ts";

const TICK_MS = 500;
const JOIN_TRIES = 3;
const LINKED_WITHIN_MS = 30_000;
/** After one of these, the gateway has certainly not taken the host in. */
const REFUSALS = ["unauthorized", "too_many_failed_logins", "invalid_request", "untrusted_host", "proxy_refused"];

type Uses = {
  home: Home;
  tenantId: string;
  backend: Backend;
  admin: Caller<DaemonProtocol>;
  loops: Loops;
  onError: (error: unknown, about: string) => void;
};

/** A host as a member of a fleet. `join` and `leave` record what is wanted, and one step carries that out. */
export class Member extends Part<Uses> {
  readonly #mutex = new Mutex();
  #membership = readMembership(this.uses.home);
  /** The record that has been carried out. */
  #applied: Membership | undefined;
  #uplinks: Uplinks | undefined;
  #heard: { at: number; isAfterBreak: boolean } | undefined;
  #isMakingWay = false;

  start(): void {
    const { loops } = this.uses;
    loops.every(TICK_MS, "joining or leaving the fleet", () => this.#inTurn(() => this.#carryOut()));
    loops.every(TICK_MS, "telling the daemon of the gateway", () => this.#tellWhatWasHeard());
  }

  standing(): FleetStanding | null {
    if (!this.#membership) return null;
    const { url, name, state } = this.#membership;
    const { linked, replicas } = this.#uplinks?.count() ?? { linked: 0, replicas: 0 };
    if (state !== "joined") return { url, name, state, linked, replicas };
    const problem = linked > 0 ? undefined : this.#uplinks?.problem;
    return { url, name, state: linked > 0 ? "linked" : "cut_off", linked, replicas, problem };
  }

  /** Returns once a replica uses the link. It is safe to repeat with the same invitation. */
  async join(invitation: Input<FrontendProtocol, "joinFleet">): Promise<FleetStanding> {
    await this.#inTurn(async () => {
      await this.#carryOut();
      await this.#enrol(invitation);
      await this.#carryOut();
    });
    await this.#uplinks?.untilLinked(LINKED_WITHIN_MS);
    const standing = this.standing();
    if (standing?.state === "linked") return standing;
    const { reason = "gateway_unreachable", message = "", hint = "" } = standing?.problem ?? {};
    throw new SimhostError(
      reason,
      `This host has joined as ${invitation.name}, but has no link to the gateway. ${message}`.trim(),
      `${hint} It keeps trying, and \`simhost status\` shows how that goes.`.trim(),
    );
  }

  /** The host leaves even if the gateway cannot be told. */
  leave(): Promise<Output<FrontendProtocol, "leaveFleet">> {
    return this.#inTurn(async () => {
      const left = this.standing();
      if (this.#membership && left?.state !== "removed") this.#record({ ...this.#membership, state: "leaving" });
      const untold = await this.#carryOut();
      this.#record(undefined);
      return { left, untold: untold ? toProblem(untold) : undefined };
    });
  }

  /** For a front end that another replaces. It resolves when the gateway no longer needs this one. */
  async makeWay(): Promise<void> {
    this.#isMakingWay = true;
    await this.#uplinks?.makeWay();
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    return this.#mutex.run("membership", undefined, work);
  }

  async #enrol({ url, ca, name, token }: Input<FrontendProtocol, "joinFleet">): Promise<void> {
    const [before, invitationHash] = [this.#membership, sha256(token)];
    const isRepeat = before?.invitationHash === invitationHash && before.state !== "removed";
    if (before?.state === "joined") {
      if (isRepeat) return;
      const message = `This host is ${before.name} in the fleet at ${before.url}, and a host can be in only one fleet.`;
      throw new SimhostError("already_joined", message, "To join with this invitation, first run `simhost leave`.");
    }
    const credential = isRepeat ? before.credential : newToken();
    const joining = { state: "joining", url, ca, name, credential, invitationHash } as const;
    this.#record(joining);
    try {
      this.#record({ ...joining, ...(await this.#askToJoin(joining, token)), state: "joined" });
    } catch (error) {
      if (hasReason(error, ...REFUSALS)) this.#record(undefined);
      if (!(error instanceof SimhostError) || !this.#membership) throw error;
      throw new SimhostError(
        error.reason,
        error.message,
        `${error.hint ?? ""} Then run the same \`simhost join\` again.`.trim(),
      );
    }
  }

  async #askToJoin(membership: Membership, token: string): Promise<Joined> {
    const request = { credentialHash: sha256(membership.credential), release: readManifest().version };
    for (let tries = 1; ; tries++) {
      try {
        return parseInput(joinedSchema, await post(membership, FLEET_ROUTES.join, token, request), "answer");
      } catch (error) {
        if (hasReason(error, ...REFUSALS) || tries === JOIN_TRIES) throw error;
        await sleep(systemClock, TICK_MS);
      }
    }
  }

  /** Returns the error, if a gateway could not be told that the host has left. */
  async #carryOut(): Promise<unknown> {
    const [{ admin }, membership] = [this.uses, this.#membership];
    if (!membership || membership === this.#applied || this.#isMakingWay) return undefined;
    const { state, hostId, credential } = membership;
    let untold: unknown;
    if (state === "joined" && hostId) {
      const origin = sha256(`${await readBootId()} ${hostname()} ${this.uses.home.root}`);
      await admin.call("noteMembership", { state });
      this.#link(membership, hostId, origin);
    } else if (state !== "joining") {
      this.#uplinks?.stop();
      await admin.call("noteMembership", { state: state === "leaving" ? "left" : "removed" });
    }
    if (state === "leaving") {
      const told = hostId ? post(membership, FLEET_ROUTES.leave, credential, { hostId }) : undefined;
      await told?.catch((error: unknown) => {
        untold = hasReason(error, "host_removed") ? undefined : error;
      });
      this.#record(undefined);
    }
    this.#applied = membership;
    return untold;
  }

  #link(membership: Membership, hostId: string, origin: string): void {
    const { tenantId, backend, admin, onError } = this.uses;
    const names = new Names(tenantId, membership.name);
    this.#uplinks = new Uplinks({
      gateway: membership,
      hostId,
      origin,
      credential: membership.credential,
      release: readManifest().version,
      serve: (): LinkedHost => daemonHost({ backend, admin, names }),
      onHeard: (isAfterBreak): void => {
        this.#heard = { at: performance.now(), isAfterBreak: isAfterBreak || this.#heard?.isAfterBreak === true };
      },
      onRemoved: (): void => {
        const removed = { ...membership, state: "removed", credential: "" } as const;
        void this.uses.loops.watch("recording the host's removal", "", () => this.#record(removed));
      },
      onError,
    });
    this.#uplinks.start();
  }

  /** The daemon ends no idle lease of the fleet's until it knows that the lease's user could have been heard. */
  async #tellWhatWasHeard(): Promise<void> {
    const heard = this.#heard;
    if (this.#membership?.state !== "joined") return;
    this.#heard = undefined;
    const news = heard && { agoMs: performance.now() - heard.at, isAfterBreak: heard.isAfterBreak };
    const { wantsNews } = await this.uses.admin.call("noteGatewayHeard", { heard: news });
    if (wantsNews) this.#uplinks?.ping();
  }

  #record(membership: Membership | undefined): void {
    if (membership) writeJsonFile(this.uses.home.membership, membership);
    else rmSync(this.uses.home.membership, { force: true });
    this.#membership = membership;
  }
}
