import type { Principal } from "../../contract/api.ts";
import { type Problem, SimhostError } from "../../contract/errors.ts";
import { CUT_OFF_GRACE_MS, FLEET_PREFIX, isFleetUser } from "../../contract/fleet.ts";
import type { LiveCommand } from "../../contract/live.ts";
import type { Output } from "../../contract/protocol.ts";
import { actsFor } from "../../contract/roles.ts";
import {
  type Admission,
  type DeviceProtocol,
  LONGEST_BREAK_MS,
  STREAM_LIMITS,
  type StreamRequest,
} from "../../contract/streams.ts";
import type { DeviceProcess } from "../../home/device-process.ts";
import { Mutex } from "../../system/async/mutex.ts";
import { tryEach } from "../../system/async/try-each.ts";
import { Part } from "../../system/part.ts";
import type { Credentials } from "../access/credentials.ts";
import type { Claims } from "../devices/claims.ts";
import type { DeviceProcesses } from "../devices/device-processes.ts";
import type { Audit } from "../state/audit.ts";
import type { LeaseRecord, StreamRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";
import type { Activity } from "./activity.ts";
import { notReady } from "./admission/commands.ts";
import { requireRoomToWatch } from "./admission/viewers.ts";
import type { CommandLogs } from "./command-logs.ts";

/** How long a stream lasts without a word from us. It easily covers a restart of the daemon. */
const DEADLINE_MS = 3 * LONGEST_BREAK_MS;
const CALL = { timeoutMs: 5000 };
const REVOKED: Problem = {
  reason: "authorization_revoked",
  message: "The token that opened the stream was revoked or has expired.",
};
const ROTATED: Problem = { reason: "credential_inactive", message: "The token that opened the view was rotated." };

function requireReady(lease: LeaseRecord): LeaseRecord {
  if (lease.state === "active") return lease;
  throw notReady(lease);
}

type Uses = {
  store: DaemonStore;
  audit: Audit;
  credentials: Credentials;
  claims: Claims;
  processes: DeviceProcesses;
  activity: Activity;
  commandLogs: CommandLogs;
};

/** Admits each lease's streams, keeps them going and ends them. Their bytes go straight to the device's process. */
export class Streams extends Part<Uses> {
  readonly #turns = new Mutex();

  /** `admit` returns the lease, or throws if the caller may not use it. It is asked again after every wait. */
  async open(
    principal: Principal,
    request: StreamRequest,
    admit: () => LeaseRecord,
    signal: AbortSignal,
  ): Promise<Admission> {
    const { claims, processes } = this.uses;
    return this.#turns.run(admit().id, signal, async () => {
      const lease = requireReady(admit());
      const device = await processes.ensure(
        lease.id,
        claims.require(lease),
        `${lease.ownerUserId}'s lease ${lease.id}`,
      );
      this.#record(admit(), principal, request);
      const isOfFleet = [principal.userId, lease.ownerUserId].every(isFleetUser);
      // The gateway cannot rename the viewers inside a live view.
      const userId = isOfFleet ? principal.userId.slice(FLEET_PREFIX.length) : principal.userId;
      const admission = {
        ...request,
        forMs: DEADLINE_MS,
        rules: processes.rulesFor(lease),
        graceMs: isOfFleet && request.kind === "relay" ? CUT_OFF_GRACE_MS : undefined,
        viewer: { userId, isHolder: actsFor(principal, lease.ownerUserId) },
        commands: this.#commandsFor(lease, [request]),
      };
      const { ticket } = await device.client.call("admit", admission, CALL);
      admit();
      return { socketFile: device.streamSocket, ticket };
    });
  }

  /** Throws what `open` would throw for a live view. A browser is not told why a socket was refused. */
  checkLiveView(principal: Principal, lease: LeaseRecord): Promise<unknown> | undefined {
    requireRoomToWatch(principal, requireReady(lease));
    const access = this.uses.claims.require(lease);
    return access.platform === "web" ? this.uses.processes.ensure(lease.id, access) : undefined;
  }

  leasesWithStreams(): LeaseRecord[] {
    return this.uses.store.leases.live().filter(({ streams = [] }) => streams.length > 0);
  }

  /** Extends the streams that may go on. It returns only when the others can no longer reach the device. */
  review(lease: LeaseRecord): Promise<void> {
    return this.#turns.run(lease.id, undefined, async () => {
      const { store, claims, processes, activity } = this.uses;
      const { streams = [], ...current } = store.reread(lease);
      if (streams.length === 0) return;
      const access = claims.accessOf(current) ?? current.access;
      const device = access && processes.find(lease.id, access);
      const { streamIds = [], wasUsed, wasTouched } = (device && (await this.#tell(device, current, streams))) ?? {};
      if (wasUsed || wasTouched) activity.noteUse(lease.id, wasTouched ? "live view" : "own tools");
      this.#noteClosed(
        lease,
        streams.filter(({ id }) => !streamIds.includes(id)),
      );
    });
  }

  /** Returns once the credential's streams, and those of the leases that have ended with it, are gone. */
  async dropForbidden(): Promise<void> {
    const hasForbidden = (lease: LeaseRecord): boolean =>
      lease.streams?.some((one) => this.#whyForbidden(lease, one)) ?? false;
    await Promise.all(
      this.leasesWithStreams()
        .filter(hasForbidden)
        .map((lease) => this.review(lease)),
    );
  }

  /** For a lease that has ended. It returns only when a phone's process is gone. */
  async closeAll(lease: LeaseRecord): Promise<void> {
    await this.review(lease);
    await this.uses.processes.stop(lease.id);
    this.uses.commandLogs.forget(lease.id);
  }

  /** A lease that an older release ended may have left its phone's process, or that process's folder. */
  removeLeftovers(): Promise<void> {
    const { store, processes } = this.uses;
    return tryEach(processes.phoneLeaseIds(), async (id) => store.leases.findLive(id) ?? processes.stop(id));
  }

  #whyForbidden({ ended }: LeaseRecord, { credentialId, watcher }: StreamRecord): Problem | undefined {
    const { credentials } = this.uses;
    if (ended || credentials.isRevoked(credentialId)) return ended ?? REVOKED;
    // Revoking the new token ends the user's own leases, but would not end this.
    return watcher && credentials.controllerFor({ credentialId }) !== credentialId ? ROTATED : undefined;
  }

  #commandsFor({ id }: LeaseRecord, streams: { kind: string }[]): LiveCommand[] | undefined {
    return streams.some(({ kind }) => kind === "live") ? this.uses.commandLogs.of(id).entries : undefined;
  }

  /** Undefined if the process is gone. One that will not confirm a drop is killed, but never for a watcher's sake. */
  async #tell(
    device: DeviceProcess,
    lease: LeaseRecord,
    streams: StreamRecord[],
  ): Promise<Output<DeviceProtocol, "review"> | undefined> {
    const { processes } = this.uses;
    const verdicts = streams.map((stream) => ({ streamId: stream.id, why: this.#whyForbidden(lease, stream) }));
    const drop = verdicts.flatMap(({ streamId, why }) => (why ? { streamId, why } : []));
    const extend = verdicts.flatMap(({ streamId, why }) => (why ? [] : streamId));
    try {
      const [rules, commands] = [processes.rulesFor(lease), this.#commandsFor(lease, streams)];
      return await device.client.call("review", { extend, forMs: DEADLINE_MS, drop, rules, commands }, CALL);
    } catch (error) {
      const mustGo = streams.some((stream) => (lease.ended || !stream.watcher) && this.#whyForbidden(lease, stream));
      if (!mustGo && (await processes.isRunning(device))) throw error;
      await processes.kill(device);
      return undefined;
    }
  }

  /** The intent comes first, so that no stream is ever open without the daemon knowing of it after a restart. */
  #record(lease: LeaseRecord, principal: Principal, { streamId: id, kind, isResume }: StreamRequest): void {
    const { store, audit } = this.uses;
    const { streams = [] } = store.reread(lease);
    const known = streams.find((stream) => stream.id === id);
    if (known?.kind === "relay" && kind === "relay" && known.credentialId === principal.credentialId) return;
    if (known || isResume) throw new SimhostError("stream_lapsed", "The stream was not resumed in time.");
    if (kind === "live") requireRoomToWatch(principal, store.reread(lease));
    else if (streams.filter((stream) => stream.kind !== "live").length >= STREAM_LIMITS.streamsPerLease) {
      const message = `Lease ${lease.id} has ${STREAM_LIMITS.streamsPerLease} streams open, which is its limit.`;
      throw new SimhostError(
        "too_many_requests",
        message,
        "Close one of them. The stream of a killed process closes within a minute.",
      );
    }
    const watcher = actsFor(principal, lease.ownerUserId) ? undefined : principal.userId;
    store.commit(() => {
      audit.record(principal, `stream open ${kind}`, lease.id);
      store.leases.put({
        ...store.reread(lease),
        streams: [...streams, { id, kind, credentialId: principal.credentialId, watcher }],
      });
    });
  }

  #noteClosed(lease: LeaseRecord, closed: StreamRecord[]): void {
    const { store, audit } = this.uses;
    if (closed.length === 0) return;
    const current = store.reread(lease);
    store.commit(() => {
      for (const { kind, credentialId, watcher } of closed)
        audit.record({ userId: watcher ?? lease.ownerUserId, credentialId }, `stream close ${kind}`, lease.id);
      store.leases.put({
        ...current,
        streams: current.streams?.filter(({ id }) => closed.every((one) => one.id !== id)),
      });
    });
  }
}
