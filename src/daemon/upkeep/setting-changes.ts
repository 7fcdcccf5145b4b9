import { isDeepStrictEqual } from "node:util";
import { OWNER } from "../../contract/audit.ts";
import { sha256 } from "../../system/ids.ts";
import type { Audit } from "../state/audit.ts";
import type { DaemonStore } from "../state/store.ts";

type Uses = { store: DaemonStore; audit: Audit; ownSettings: () => Record<string, unknown> };

/**
 * Audits each setting that differs from when the daemon last looked, and so also a file that was edited by hand or while
 * the host was stopped. A value may be a secret, such as a webhook's URL, so only its hash is kept.
 */
export function auditSettingChanges({ store, audit, ownSettings }: Uses): void {
  const before = store.settingHashes.get();
  const now = Object.fromEntries(
    Object.entries(ownSettings()).map(([key, value]) => [key, sha256(JSON.stringify(value))]),
  );
  if (isDeepStrictEqual(before, now)) return;
  store.commit(() => {
    store.settingHashes.set(now);
    // The first look finds settings that may be years old.
    for (const key of before ? Object.keys({ ...before, ...now }) : [])
      if (before?.[key] !== now[key]) audit.record(OWNER, key in now ? "config set" : "config unset", key);
  });
}
