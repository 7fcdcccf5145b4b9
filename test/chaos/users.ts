/** What a user and the host's owner can do. Each is patient in the way that a real client is. */
import { randomBytes, randomUUID } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { connectFrontend } from "../../src/frontend/client.ts";
import { sha256 } from "../../src/system/ids.ts";

export const SHAPES = {
  web: { platform: "web", deviceType: "Pixel 8" },
  android: { platform: "android", deviceType: "Pixel 8" },
  ios: { platform: "ios", deviceType: "iPhone 16" },
};
export const NOT_INSTALLED = { platform: "ios", deviceType: "iPhone 16", osVersion: "18.1" };

/** Outcomes that say nothing of what became of the request. */
const UNDECIDED = ["no_reply", "booting", "internal_error", "unauthorized", "too_many_failed_logins", "timeout"];
const RETRY_MS = 250;
const MAX_TRIES = 400;

export class User {
  /** The user's live leases, by lane. */
  held = new Map();
  credential;
  #world;

  constructor(world, userId) {
    [this.#world, this.userId] = [world, userId];
  }

  /** The key is also the label, by which a lease in the host's status leads back to its request. */
  acquire(lane, shape, ttlMs, key = randomUUID()) {
    const fields = { op: "acquire", platform: shape.platform, lane, key, isInstalled: shape !== NOT_INSTALLED };
    const body = { shape, lane, attemptKey: key, label: key, ttlMs };
    return this.#insist(() => this.#call(fields, { path: "/v1/leases", body, read: ({ lease }) => ({ lease }) }));
  }

  renew({ id }, credential = this.credential) {
    const asked = { path: `/v1/leases/${id}/renew`, connection: this.userId, read: (lease) => ({ lease }) };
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
    while (!all) all = await this.#frontend("listTokens", {}).catch(() => this.#wait());
    await this.revoke(all.findLast(({ userId, state }) => userId === this.userId && state === "active"));
  }

  async revoke({ credentialId } = this.credential) {
    while ((await this.#administer("revoke", "revokeToken", { credentialId })).outcome !== "ok") await this.#wait();
    await this.enrol();
  }

  #administer(op, method, input) {
    return this.#world.history.record({ op, user: this.userId, subject: input.credentialId }, async () => {
      const reply = await this.#frontend(method, input);
      if (reply.token) this.credential = reply;
      return { created: reply.token && reply.credentialId };
    });
  }

  #frontend(method, input) {
    const frontend = connectFrontend(this.#world.home, 2000);
    return frontend.call(method, input).finally(() => frontend.close());
  }

  #call(fields, asked) {
    return this.#world.client.call(fields, this.credential, asked);
  }

  #wait() {
    return pause(RETRY_MS, undefined, { signal: this.#world.over });
  }

  /** `service_restarting` may be a key's stored outcome or a passing one, so it gets a few tries. */
  async #insist(call) {
    for (let tries = 1; ; tries++) {
      const entry = await call();
      const isUndecided = UNDECIDED.includes(entry.outcome) || (entry.outcome === "service_restarting" && tries < 3);
      if (!isUndecided || tries === MAX_TRIES) return entry;
      await this.#wait();
    }
  }
}
