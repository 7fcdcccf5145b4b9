/** What a user and the host's owner can do. Each is patient in the way that a real client is. */
import { randomBytes, randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { DESKTOP } from "../../src/drivers/web/models.ts";
import { connectFrontend } from "../../src/frontend/client.ts";
import { sha256 } from "../../src/system/ids.ts";

export const SHAPES = {
  web: { platform: "web", deviceType: "Pixel 8" },
  android: { platform: "android", deviceType: "Pixel 8" },
  ios: { platform: "ios", deviceType: "iPhone 16" },
};
/** Of the instant devices, only this model has a process for streams to reach. */
export const STREAMING = { platform: "web", deviceType: DESKTOP.name };
const NOT_INSTALLED = { platform: "ios", deviceType: "iPhone 16", osVersion: "18.1" };

/** Outcomes that say nothing of what became of the request. */
const UNDECIDED = [
  "no_reply",
  "booting",
  "internal_error",
  "unauthorized",
  "too_many_failed_logins",
  "timeout",
  "outcome_unknown",
  "database_unavailable",
];
/** These may be a key's stored outcome or a passing one, so they get a few tries. */
const PERHAPS_FINAL = ["service_restarting", "host_unreachable"];
const RETRY_MS = 150;
const MAX_TRIES = 700;

const rpc = (method, params) => ({
  path: "/rpc",
  body: { jsonrpc: "2.0", id: "1", method: `agent_device.${method}`, params },
});

export class User {
  /** The user's live leases, by lane. */
  held = new Map();
  credential;
  #world;

  constructor(world, userId) {
    [this.#world, this.userId] = [world, userId];
  }

  /** The key is also the label, by which a lease in the host's status leads back to its request. */
  acquire(lane, shape, ttlMs, { key = randomUUID(), turn, on } = {}) {
    const kind = (turn && "in turn") ?? (on && "elsewhere");
    const fields = { op: "acquire", kind, platform: shape.platform, lane, key, isInstalled: shape !== NOT_INSTALLED };
    const body = { shape, lane, attemptKey: key, label: key, ttlMs, turn, on };
    return this.#insist(() => this.#call(fields, { path: "/v1/leases", body, read: ({ lease }) => ({ lease }) }));
  }

  acquireMissing(lane) {
    return this.acquire(lane, NOT_INSTALLED);
  }

  /** Each try has a new key, and the ticket of the last. A user who gives up leaves the line. */
  async acquireInTurn(lane, shape, ttlMs, { ticket, forMs }) {
    const giveUpAt = Date.now() + forMs;
    for (let turn = ticket ?? true; ; await this.#wait()) {
      const entry = await this.acquire(lane, shape, ttlMs, { turn });
      if (!entry.ticket) return entry;
      turn = entry.ticket;
      if (Date.now() < giveUpAt) continue;
      await this.#insist(() => this.#call({ op: "step aside" }, { method: "DELETE", path: `/v1/turns/${turn}` }));
      return entry;
    }
  }

  acquireGroup(lane, size, ttlMs, key = randomUUID()) {
    const body = { shapes: Array(size).fill(SHAPES.web), lane, attemptKey: key, label: key, ttlMs };
    const asked = { path: "/v1/lease-groups", body, read: ({ leases }) => ({ leases }) };
    return this.#insist(() => this.#call({ op: "acquire", kind: "group", lane, key, size }, asked));
  }

  /** As the stock client asks, with no key. With `byOpening`, an `open` makes the lease, and the allocate finds it. */
  async allocate(lane, { platform, deviceType: device }, ttlMs, { byOpening = false } = {}) {
    const fields = { op: "acquire", kind: "stock", lane };
    const open = {
      session: lane,
      command: "open",
      positionals: [],
      flags: { platform, device },
      meta: { sessionExplicit: true },
    };
    if (byOpening) await this.#call(fields, rpc("command", open));
    const read = ({ result }) => ({ allocated: result.data.lease.leaseId });
    const asked = { ...rpc("lease.allocate", { session: lane, platform, device, ttlMs }), read };
    const entry = await this.#insist(() => this.#call(fields, asked));
    return entry.allocated ? this.#insist(() => this.look({ id: entry.allocated })) : entry;
  }

  /** The stock client cannot end a lease that it found on its lane and did not make. */
  async releaseAsStock(lease) {
    const read = ({ result }) => (result.data.released ? {} : { outcome: "not_its_own" });
    const asked = { ...rpc("lease.release", { leaseId: lease.id }), read };
    const entry = await this.#insist(() => this.#call({ op: "release", kind: "stock", leaseId: lease.id }, asked));
    return entry.outcome === "not_its_own" ? this.release(lease) : entry;
  }

  renew({ id }, credential = this.credential, connection = this.userId) {
    const asked = { path: `/v1/leases/${id}/renew`, connection, read: (lease) => ({ lease }) };
    return this.#world.client.call({ op: "renew", leaseId: id }, credential, asked);
  }

  release({ id }) {
    const asked = { method: "DELETE", path: `/v1/leases/${id}`, read: (lease) => ({ lease }) };
    return this.#insist(() => this.#call({ op: "release", leaseId: id }, asked));
  }

  cancel(lane) {
    return this.#call({ op: "cancel", lane }, { path: "/v1/cancel", body: { lane }, read: (lease) => ({ lease }) });
  }

  look({ id }) {
    return this.#call(
      { op: "look", leaseId: id },
      { method: "GET", path: `/v1/leases/${id}`, read: (lease) => ({ lease }) },
    );
  }

  /** In two parts, each from where the host says that it is. Returns the upload's id. */
  async upload(sizeBytes) {
    const bytes = randomBytes(sizeBytes);
    const body = { sha256: sha256(bytes), sizeBytes, fileName: "app.apk", artifactType: "file" };
    const read = ({ uploadId }) => ({ uploadId });
    const { uploadId } = await this.#insist(() =>
      this.#call({ op: "announce" }, { path: "/upload/preflight", body, read }),
    );
    if (!uploadId) return undefined;
    for (let [offset, tries] = [0, 0]; offset < sizeBytes; tries++) {
      if (tries === 10) return undefined;
      const end = offset === 0 ? sizeBytes >> 1 : sizeBytes;
      const range = `bytes ${offset}-${end - 1}/${sizeBytes}`;
      const sent = await this.#call(
        { op: "send", uploadId },
        {
          method: "PUT",
          path: `/upload/direct/${uploadId}`,
          headers: { "content-type": "application/octet-stream", "content-range": range },
          body: bytes.subarray(offset, end),
          read: (_body, { headers }) => ({ offset: Number(headers["x-upload-offset"] ?? sizeBytes) }),
        },
      );
      offset = sent.offset ?? (await pause(RETRY_MS, offset));
    }
    const finalize = () => this.#call({ op: "upload", uploadId }, { path: "/upload/finalize", body: { uploadId } });
    return (await this.#insist(finalize)).outcome === "ok" ? uploadId : undefined;
  }

  async enrol() {
    while ((await this.#administer("create", "createToken", { userId: this.userId })).outcome !== "ok")
      await this.#wait();
  }

  /** If a rotation took effect and its reply was lost, nobody has the new token, so it is revoked and replaced. */
  async rotate() {
    const { credentialId } = this.credential;
    const { outcome } = await this.#administer("rotate", "rotateToken", { credentialId });
    if (outcome === "ok") return;
    await this.#wait();
    if (outcome !== "credential_inactive") return this.rotate();
    let all = null;
    while (!all) all = await this.#asOwner("listTokens", {}).catch(() => this.#wait());
    await this.revoke(all.findLast(({ userId, state }) => userId === this.userId && state === "active"));
  }

  async revoke({ credentialId } = this.credential) {
    while ((await this.#administer("revoke", "revokeToken", { credentialId })).outcome !== "ok") await this.#wait();
    await this.enrol();
  }

  #administer(op, method, input) {
    return this.#world.history.record({ op, user: this.userId, subject: input.credentialId }, async () => {
      const reply = await this.#asOwner(method, input);
      if (reply.token) this.credential = reply;
      const { token, credentialId, unreachedHosts, unreachedReplicas } = reply;
      return { created: token && credentialId, unreachedHosts, unreachedReplicas };
    });
  }

  #asOwner(method, input) {
    const { fleet, machines } = this.#world;
    if (fleet) return fleet.ask(method, input);
    const frontend = connectFrontend(machines[0].home, 2000);
    return frontend.call(method, input).finally(() => frontend.close());
  }

  #call(fields, asked) {
    return this.#world.client.call(fields, this.credential, asked);
  }

  #wait() {
    return pause(RETRY_MS, undefined, { signal: this.#world.over });
  }

  async #insist(call) {
    for (let tries = 1; ; tries++) {
      const entry = await call();
      const isUndecided = UNDECIDED.includes(entry.outcome) || (PERHAPS_FINAL.includes(entry.outcome) && tries < 5);
      if (!isUndecided || tries === MAX_TRIES) return entry;
      await this.#wait();
    }
  }
}
