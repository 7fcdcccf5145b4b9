/** The fleet's `alice` is `fleet:alice` on a host, and the host's own `bob` is `HOST:bob` to the fleet. */

import type { Principal } from "../contract/api.ts";
import { FLEET_PREFIX } from "../contract/fleet.ts";
import { isRecord } from "../contract/parse.ts";

const USER_FIELDS = ["userId", "ownerUserId", "user", "users"];
const CREDENTIAL_FIELDS = ["credentialId", "createdByCredentialId"];
/** Lanes and labels are users' own text, and stay as they are. */
const PROSE_FIELDS = ["message", "hint", "problem", "reason", "cause", "warnings", "notice"];
const PREFIX_IN_PROSE = new RegExp(String.raw`(?<![\p{L}\p{N}:_-])${FLEET_PREFIX}(?=[\p{L}\p{N}])`, "gu");

export class Names {
  readonly #tenantId: string;
  readonly #ownPrefix: string;

  constructor(tenantId: string, hostName: string) {
    this.#tenantId = tenantId;
    this.#ownPrefix = `${hostName}:`;
  }

  /** Whatever a gateway asserts, the result is none of the host's own users or tokens. */
  principalOnHost(principal: Principal): Principal {
    const { userId, credentialId } = principal;
    return { ...principal, tenantId: this.#tenantId, userId: onHost(userId), credentialId: onHost(credentialId) };
  }

  /** For a filter, which may name one of the host's own users. */
  userOnHost(userId: string): string {
    const name = userId.trim();
    return name.toLowerCase().startsWith(this.#ownPrefix) ? name.slice(this.#ownPrefix.length) : onHost(name);
  }

  forFleet<T>(value: T): T {
    return this.#renamed(value, "") as T;
  }

  #renamed(value: unknown, field: string): unknown {
    if (Array.isArray(value)) return value.map((item) => this.#renamed(item, field));
    if (isRecord(value))
      return Object.fromEntries(Object.entries(value).map(([name, one]) => [name, this.#renamed(one, name)]));
    if (typeof value !== "string") return value;
    if (PROSE_FIELDS.includes(field)) return value.replace(PREFIX_IN_PROSE, "");
    if (!USER_FIELDS.includes(field) && !CREDENTIAL_FIELDS.includes(field)) return value;
    return value.startsWith(FLEET_PREFIX) ? value.slice(FLEET_PREFIX.length) : this.#ownPrefix + value;
  }
}

export function onHost(fleetsName: string): string {
  return FLEET_PREFIX + fleetsName;
}
