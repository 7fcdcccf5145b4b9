/** Answers a gateway from the daemon. These are all the admin calls that a gateway can cause, each on the fleet's names. */

import type { Backend } from "../api/http/backend.ts";
import type { Principal } from "../contract/api.ts";
import { BOUNDED, type DaemonProtocol } from "../contract/daemon-protocol.ts";
import { hasReason, SimhostError, toProblem } from "../contract/errors.ts";
import type { LinkProtocol } from "../contract/link-protocol.ts";
import { type Caller, done, type Handlers, type Input, type Output } from "../contract/protocol.ts";
import { sleep, systemClock } from "../system/async/clock.ts";
import { NoAnswerError } from "../system/rpc/client.ts";
import { type Names, onHost } from "./names.ts";
import { type Reading, reporting } from "./reports.ts";
import type { LinkedHost } from "./served-link.ts";
import { stockReplyForFleet } from "./stock-replies.ts";

/** One lease makes several events in a row, and one report can tell of them all. */
export const SETTLE_MS = 25;
const LATEST_LEASES = 200;
/** No user of a fleet can have this name. */
const GATEWAY = { tenantId: "", userId: "(gateway)", credentialId: "(gateway)" };

type Uses = { backend: Backend; admin: Caller<DaemonProtocol>; names: Names };
type Booted = Reading["status"]["booted"];
type Answers = LinkedHost["handlers"];
/** The methods that the daemon has under the same name, for a user. */
type ForUser = {
  [M in keyof Answers]: Input<LinkProtocol, M> extends { principal: Principal } ? M : never;
}[keyof Answers];

/** A rotation to a token that has ended since has nothing left to do. */
function rotate({ admin }: Uses, rotation: Input<LinkProtocol, "transferControl">): Promise<unknown> {
  const { userId, from, to } = rotation;
  return admin
    .call("transferControl", { ...rotation, userId: onHost(userId), from: onHost(from), to: onHost(to) })
    .catch((error: unknown) =>
      hasReason(error, "authorization_revoked", "credential_inactive") ? undefined : Promise.reject(error),
    );
}

/** A rotation takes along every lease of its user's whose token is not revoked, so the order matters. */
async function catchUp(uses: Uses, { revoked, rotations }: Input<LinkProtocol, "resume">): Promise<void> {
  const { admin } = uses;
  const known = new Set(await admin.call("revokedCredentials", {}));
  let applied = 0;
  const revokeUpTo = async (count: number): Promise<void> => {
    for (const id of revoked.slice(applied, count).filter((one) => !known.has(onHost(one))))
      await admin.call("revokeCredential", { credentialId: onHost(id) });
    applied = count;
  };
  for (const { after, ...rotation } of rotations) {
    await revokeUpTo(after);
    await rotate(uses, rotation);
  }
  await revokeUpTo(revoked.length);
}

/** A replica that has just started has seen no device of this host's. */
async function bootedShapes({ backend, names }: Uses, signal: AbortSignal): Promise<Booted> {
  const query = { principal: names.principalOnHost(GATEWAY), ended: true, limit: LATEST_LEASES };
  const { leases } = await backend.call("leases", query, { ...BOUNDED, signal });
  return [...new Map(leases.map(({ shape }) => [JSON.stringify(shape), shape])).values()];
}

async function read({ backend, admin, names }: Uses, booted: Booted, signal: AbortSignal): Promise<Reading> {
  const [asGateway, options] = [{ principal: names.principalOnHost(GATEWAY) }, { ...BOUNDED, signal }];
  const { capacity, leases, devices, external, maintenance, warnings, eventsAfter, reservedRoom } = await backend.call(
    "status",
    asGateway,
    options,
  );
  const [{ platforms }, limits] = await Promise.all([
    backend.call("catalog", asGateway, options),
    admin.call("timeLimits", {}, options),
  ]);
  const status = names.forFleet({ capacity, leases, devices, external, maintenance, warnings, booted, ...limits });
  // A pattern such as `*` matches both the fleet's users and the host's own, so it cannot be renamed.
  return { status: { ...status, reservedRoom }, catalog: platforms, eventsAfter };
}

export function daemonHost(uses: Uses): LinkedHost {
  const { backend, admin, names } = uses;
  const refusalForFleet = (error: unknown): Promise<never> => {
    const isRefusal = error instanceof SimhostError && !(error instanceof NoAnswerError);
    return Promise.reject(isRefusal ? SimhostError.from(names.forFleet(toProblem(error))) : error);
  };
  const forFleet = <T>(answer: Promise<T>): Promise<T> =>
    answer.then((value) => names.forFleet(value), refusalForFleet);
  const onHostAs = <T extends { principal: Principal }>(input: T): T => ({
    ...input,
    principal: names.principalOnHost(input.principal),
  });
  const forUser =
    <M extends ForUser & keyof DaemonProtocol["methods"]>(method: M) =>
    (
      input: Input<DaemonProtocol, M> & { principal: Principal },
      signal: AbortSignal,
    ): Promise<Output<DaemonProtocol, M>> =>
      forFleet(backend.call(method, onHostAs(input), { signal }));
  const follow: Handlers<LinkProtocol>["follow"] = (query, signal) =>
    backend.call("events", onHostAs({ ...query, principal: GATEWAY }), { signal });

  let booted: Booted;
  const handlers: Answers = {
    resume: async (missed) => {
      await catchUp(uses, missed);
      return backend.call("giveUp", {
        lanes: missed.givenUp.map((lane) => ({ ...lane, userId: onHost(lane.userId) })),
      });
    },
    report: reporting({
      read: async (signal) => {
        booted ??= await bootedShapes(uses, signal);
        return read(uses, booted, signal);
      },
      untilEvent: async (after, waitMs, signal) => {
        const { cursor } = await follow({ after, waitMs }, signal);
        if (cursor !== after) await sleep(systemClock, SETTLE_MS, signal);
      },
    }),
    follow: async (query, signal) => names.forFleet(await follow(query, signal)),
    followUsage: (query, signal) => forFleet(backend.call("followUsage", query, { signal })),
    followArtifacts: (query, signal) => forFleet(backend.call("followArtifacts", query, { signal })),
    vacate: (lane, signal) => forFleet(backend.call("vacate", { ...lane, userId: onHost(lane.userId) }, { signal })),

    acquire: (input, signal) => forFleet(backend.acquire(onHostAs(input), { signal })),
    acquireGroup: forUser("acquireGroup"),
    plan: forUser("plan"),
    lease: forUser("lease"),
    renew: forUser("renew"),
    release: forUser("release"),
    cancel: forUser("cancel"),
    screen: forUser("screen"),
    checkLiveView: forUser("checkLiveView"),
    artifacts: ({ userId, ...query }, signal) =>
      forUser("artifacts")({ ...query, userId: userId && names.userOnHost(userId) }, signal),
    keepEvidence: forUser("keepEvidence"),
    pinArtifact: forUser("pinArtifact"),
    deleteArtifact: forUser("deleteArtifact"),

    revokeCredential: ({ credentialId }) => admin.call("revokeCredential", { credentialId: onHost(credentialId) }),
    transferControl: (rotation) => forFleet(done(rotate(uses, rotation))),
  };
  return {
    handlers,
    relay: (request, signal) =>
      backend.relay(onHostAs(request), signal).then((reply) => stockReplyForFleet(names, reply), refusalForFleet),
    openStream: (input, key) => backend.openStream(onHostAs(input), key).catch(refusalForFleet),
  };
}
