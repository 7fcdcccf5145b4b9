/** The checks that a release must pass. `ours` is the current release's inspection, and `theirs` is the target's. */

import { SimhostError } from "../../contract/errors.ts";
import type { Inspection, Release } from "../../contract/operations.ts";

export function incompatible({ version }: Release, why: string, nextStep = ""): SimhostError {
  const message = `Release ${version} cannot take over this host: ${why}`;
  return new SimhostError("incompatible_release", message, `Nothing was changed. ${nextStep}`.trim());
}

/** Whether the two names are the same setting, or one is a group that contains the other. */
function overlap(a: string, b: string): boolean {
  return `${a}.`.startsWith(`${b}.`) || `${b}.`.startsWith(`${a}.`);
}

export function howToUnset(settings: string[]): string {
  return `Run ${settings.map((name) => `\`simhost config unset ${name}\``).join(" and ")}, then try again.`;
}

/** Which of the owner's `settings` the target would ignore. */
export function ignoredBy(theirs: Inspection, settings: string[]): string[] {
  return settings.filter((name) => theirs.settings?.every((known) => !overlap(known, name)));
}

/** During a switch, each release's processes call the other's. */
export function requireSameFormats(to: Release, ours: Inspection, theirs: Inspection): void {
  for (const [name, { min, max }] of Object.entries(ours.protocols)) {
    const range = theirs.protocols[name];
    if (range && range.min <= max && range.max >= min) continue;
    const spoken = range ? `versions ${range.min} to ${range.max}` : "no version";
    throw incompatible(to, `it speaks ${spoken} of the ${name} protocol, and the host speaks ${min} to ${max}.`);
  }
  if (theirs.configVersion !== ours.configVersion)
    throw incompatible(to, `it uses config version ${theirs.configVersion}, and the host uses ${ours.configVersion}.`);
}

export function requireUsable(to: Release, { engine, unreadable }: Inspection, settings: string[]): void {
  if (!engine.ok) throw incompatible(to, `its engine is not the version that it requires: ${engine.detail}.`);
  if (unreadable === undefined) return;
  // 0.4.0 gives neither a reason nor a list of its settings, so only its message says which one it refuses. That text
  // is released, and cannot change. It may name a whole group, and the owner unsets one setting at a time.
  const [, unknown = ""] = /^Unknown setting (\S+) in /.exec(unreadable) ?? [];
  const refused = settings.filter((name) => overlap(name, unknown));
  if (refused.length > 0)
    throw incompatible(
      to,
      `it does not start with a setting that it does not know: ${refused.join(", ")}.`,
      howToUnset(refused),
    );
  const nextStep = "If the cause is a setting, remove that with `simhost config unset`.";
  throw incompatible(to, `it cannot read the host's settings or stored data: ${unreadable}`, nextStep);
}

export function requireSafeguards(to: Release, { needs = [] }: Inspection, { enforces }: Inspection): void {
  const missing = needs.filter(({ name }) => !enforces.includes(name));
  if (missing.length === 0) return;
  const why = missing.map(({ otherwise }) => `it would ${otherwise}`).join("; ");
  throw incompatible(to, `${why}.`, [...new Set(missing.map(({ fix }) => fix))].join(" "));
}

/** `who` must see all that was there before, such as each live lease and each revocation. */
export function requireSameCensus(to: Release, who: string, before: Inspection, after: Inspection): void {
  for (const [list, ids] of Object.entries(before.census ?? {})) {
    const seen = new Set(after.census?.[list]);
    const lost = ids.filter((id) => !seen.has(id));
    const what = list === "credential fences" ? "revoked tokens" : list;
    if (lost.length > 0) throw incompatible(to, `${who} would lose sight of ${what}: ${lost.slice(0, 5).join(", ")}.`);
  }
}
