/** What one user may have, and the refusals that name each rule. A seat's simulator has only the host-wide limits. */

import type { HostConfig } from "./config.ts";
import type { Refusal } from "./refusals.ts";
import { RETRY_AFTER_MS } from "./refusals.ts";
import type { Platform } from "./shape.ts";
import { describeUsers, limitOn, type UserLimit } from "./sharing.ts";
import { formatDuration } from "./text.ts";

const ASK_THE_OWNER = "ask the host's owner to change that setting";

export type LimitSettings = { leases: Pick<HostConfig["leases"], "limits" | "maxPerUser"> };

/** `fleetLimit` is the gateway's entry for one of its users. */
type Asker = { ownerUserId: string; seat?: object; fleetLimit?: UserLimit };

type Amount = "maxLeases" | "maxAgeSeconds" | "maxTtlSeconds";

export class Limits {
  readonly #maxPerUser: number;
  /** A fleet's user may have an entry on the host and one on the gateway. Both hold. */
  readonly #entries: UserLimit[];

  constructor({ leases }: LimitSettings, { ownerUserId, seat, fleetLimit }: Asker) {
    this.#maxPerUser = leases.maxPerUser;
    this.#entries = seat ? [] : [limitOn(leases.limits, ownerUserId), fleetLimit].filter((one) => one !== undefined);
  }

  get maxLeases(): number {
    return this.#least("maxLeases") ?? this.#maxPerUser;
  }

  counts({ seat }: Pick<Asker, "seat">): boolean {
    return !seat || this.#least("maxLeases") === undefined;
  }

  /** `otherwiseSeconds` is the limit of a user for whom no entry sets one. */
  ageLimitFrom(now: number, otherwiseSeconds: number): { endsByAgeAt: number; ageRule?: string } {
    const own = this.#least("maxAgeSeconds");
    const ageRule = own === undefined ? undefined : this.#rule("maxAgeSeconds");
    return { endsByAgeAt: now + (own ?? otherwiseSeconds) * 1000, ageRule };
  }

  boundedTtl(ttlMs: number): number {
    return Math.min(ttlMs, (this.#least("maxTtlSeconds") ?? Number.POSITIVE_INFINITY) * 1000);
  }

  /** For an idle limit that the user chose. One that a client or the host chose is just shortened. */
  refusalOfTtl(ttlMs: number | undefined): Refusal | undefined {
    if (ttlMs === undefined || ttlMs <= this.boundedTtl(ttlMs)) return undefined;
    const most = this.boundedTtl(ttlMs);
    return {
      reason: "limit_exceeded",
      message: `Your leases may stay idle for ${formatDuration(most)} at most (${this.#rule("maxTtlSeconds")}).`,
      hint: `Ask for \`--ttl ${Math.floor(most / 1000)}\` or less, or ${ASK_THE_OWNER}.`,
    };
  }

  /** `withOthers` is how many leases the user would then have in all. */
  refusalOf(platforms: Platform[], withOthers: number): Refusal | undefined {
    for (const entry of this.#entries) {
      const allowed = entry.platforms;
      const forbidden = allowed && platforms.find((platform) => !allowed.includes(platform));
      if (!forbidden) continue;
      const message = `You may lease ${allowed.join(" and ")} devices, but not ${forbidden} (${describeRule("platforms", entry)}).`;
      return { reason: "limit_exceeded", message, hint: `Use another platform, or ${ASK_THE_OWNER}.` };
    }
    const { maxLeases } = this;
    if (withOthers <= maxLeases) return undefined;
    const rule = this.#least("maxLeases") === undefined ? "leases.maxPerUser" : this.#rule("maxLeases");
    const limit = `You may have ${maxLeases} lease${maxLeases === 1 ? "" : "s"} at once (${rule})`;
    if (platforms.length > maxLeases) {
      const hint = maxLeases === 0 ? `To lease a device, ${ASK_THE_OWNER}.` : `Ask for fewer, or ${ASK_THE_OWNER}.`;
      return { reason: "too_many_leases", message: `${limit}.`, hint };
    }
    return {
      reason: "too_many_leases",
      message: `${limit}, and already have or wait for ${withOthers - platforms.length}.`,
      hint: `Release one of your leases, or ${ASK_THE_OWNER}.`,
      retryAfterMs: RETRY_AFTER_MS,
    };
  }

  #strictest(field: Amount): UserLimit | undefined {
    const setting = this.#entries.filter((entry) => entry[field] !== undefined);
    return setting.sort((a, b) => (a[field] ?? 0) - (b[field] ?? 0))[0];
  }

  #least(field: Amount): number | undefined {
    return this.#strictest(field)?.[field];
  }

  #rule(field: Amount): string {
    return describeRule(field, this.#strictest(field));
  }
}

function describeRule(field: keyof UserLimit, entry: UserLimit | undefined): string {
  return `leases.limits: ${field} for ${describeUsers(entry?.users ?? [])}`;
}
