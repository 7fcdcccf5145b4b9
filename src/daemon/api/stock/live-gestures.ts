import * as z from "zod";
import { OPEN_SESSION, stepsFor } from "../../../agent-device/gestures.ts";
import { rewriteReply, translatePaths } from "../../../agent-device/replies.ts";
import type { Step } from "../../../agent-device/wire.ts";
import type { Principal } from "../../../contract/api.ts";
import type { DeviceAccess } from "../../../contract/device.ts";
import { clip, hasReason, type Problem, SimhostError, toProblem } from "../../../contract/errors.ts";
import { type AskedGesture, GESTURE_MS, GESTURE_POLL_MS } from "../../../contract/gestures.ts";
import { tryParseJson } from "../../../contract/parse.ts";
import type { Conceal } from "../../../home/conceal.ts";
import type { Log } from "../../../system/fs/log.ts";
import { Part } from "../../../system/part.ts";
import type { DeviceProcesses } from "../../devices/device-processes.ts";
import type { StockEngines } from "../../engine/stock-engines.ts";
import type { Commands } from "../../leases/admission/commands.ts";
import { engineIdOf, type LeaseRecord } from "../../state/records.ts";
import type { DaemonStore } from "../../state/store.ts";

const CALL = { timeoutMs: 2 * GESTURE_POLL_MS };
const NEVER = new AbortController().signal;

const failureSchema = z.object({
  error: z.object({ message: z.string(), data: z.object({ code: z.string().optional() }).optional() }),
});

type Uses = {
  store: DaemonStore;
  commands: Commands;
  engines: StockEngines;
  deviceProcesses: DeviceProcesses;
  tenantId: string;
  conceal: Conceal;
  log: Log;
};

function isTouchable({ access, ended, streams = [] }: LeaseRecord): boolean {
  return access?.platform !== "web" && !ended && streams.some(({ kind, watcher }) => kind === "live" && !watcher);
}

/** Takes the holder's gestures from a phone's live view to its engine. Each is admitted and audited as any command is. */
export class LiveGestures extends Part<Uses> {
  touchableLeases(): LeaseRecord[] {
    return this.uses.store.leases.live().filter(isTouchable);
  }

  /** Returns when the lease's user has no view open any more. */
  async serve(lease: LeaseRecord): Promise<void> {
    const { store, deviceProcesses } = this.uses;
    const isWanted = (): boolean => isTouchable(store.reread(lease));
    try {
      while (isWanted()) {
        const device = lease.access && deviceProcesses.find(lease.id, lease.access);
        if (!device) return;
        const { asked } = await device.client.call("nextGesture", {}, CALL);
        if (!asked) continue;
        const problem = await this.#perform(store.reread(lease), asked);
        await device.client.call("gestureDone", { id: asked.id, problem }, CALL);
      }
    } catch (error) {
      if (isWanted()) throw error;
    }
  }

  async #perform(lease: LeaseRecord, { streamId, gesture }: AskedGesture): Promise<Problem | undefined> {
    const { commands, tenantId, conceal, log } = this.uses;
    const stream = lease.streams?.find(({ id, watcher }) => id === streamId && !watcher);
    if (!stream) return { reason: "stream_lapsed", message: "The view has closed." };
    const principal: Principal = { tenantId, userId: lease.ownerUserId, credentialId: stream.credentialId };
    try {
      for (const step of stepsFor(gesture)) {
        const command = { name: step.command, timeoutMs: GESTURE_MS, signal: NEVER };
        await commands.run(principal, lease.id, command, async (access, signal) => {
          const send = (one: Step): Promise<void> => this.#send(lease, access, one, signal);
          await send(step).catch(async (error: unknown) => {
            if (!hasReason(error, "no_session")) throw error;
            await send(OPEN_SESSION);
            await send(step);
          });
        });
      }
      return undefined;
    } catch (error) {
      if (!(error instanceof SimhostError)) log.warn({ err: error, lease: lease.id }, "a gesture failed");
      return conceal(toProblem(error));
    }
  }

  async #send(lease: LeaseRecord, access: DeviceAccess, step: Step, signal: AbortSignal): Promise<void> {
    const { ok, text, hostPaths } = await this.uses.engines.run(engineIdOf(lease), access, step, signal);
    if (ok) return;
    const { error } = failureSchema.parse(rewriteReply(tryParseJson(text), lease, translatePaths(hostPaths)));
    throw new SimhostError(
      error.data?.code === "SESSION_NOT_FOUND" ? "no_session" : "input_failed",
      clip(error.message),
    );
  }
}
