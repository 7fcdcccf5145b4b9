import type { FleetStanding } from "../../contract/frontend-protocol.ts";
import type { Check } from "../../contract/upkeep.ts";
import { connectFrontend } from "../../frontend/client.ts";
import { readMembership } from "../../home/membership.ts";
import type { Context } from "../context.ts";
import { describeStanding } from "../output/fleet.ts";

const NO_FRONT_END = {
  reason: "host_not_running",
  message: "The host's front end is not running.",
  hint: "Start the host with `simhost start --detach`.",
};

/** Undefined for a host that is in no fleet. */
export async function fleetStanding({ home }: Context): Promise<FleetStanding | undefined> {
  const membership = readMembership(home);
  if (!membership) return undefined;
  const { url, name, state } = membership;
  const asRecorded = (): FleetStanding => ({
    url,
    name,
    linked: 0,
    replicas: 0,
    ...(state === "joined" ? { state: "cut_off", problem: NO_FRONT_END } : { state }),
  });
  return (await connectFrontend(home).call("fleet", {}, { timeoutMs: 5000 }).catch(asRecorded)) ?? undefined;
}

export async function checkFleet(context: Context): Promise<Check[]> {
  const standing = await fleetStanding(context);
  if (!standing) return [];
  const { state, linked, replicas, problem } = standing;
  const fixes = {
    linked:
      linked < replicas
        ? "Requests through the other replicas miss this host. `simhost logs` says why it cannot reach them."
        : undefined,
    cut_off: problem?.hint ?? "The host keeps dialling. `simhost logs` shows each failure.",
    joining: "Run the same `simhost join` again, or give up with `simhost leave`.",
    leaving: "Run `simhost leave` again.",
    removed: "Join with a new invitation, or forget the fleet with `simhost leave`.",
  };
  // A host that was stopped on purpose is not at fault for having no link.
  const ok = state !== "cut_off" || problem === NO_FRONT_END;
  return [{ name: "Fleet", ok, detail: describeStanding(standing), fix: fixes[state] }];
}
