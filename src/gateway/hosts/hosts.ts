import type { Clock } from "../../system/async/clock.ts";
import type { NewId } from "../../system/ids.ts";
import { Links, type LinksUses } from "./links.ts";
import { Members, type MembersUses } from "./members.ts";
import { Roster } from "./roster.ts";
import type { Silences } from "./silences.ts";

type Uses = Omit<LinksUses & MembersUses, "members" | "roster"> & { silences: Silences; clock: Clock; newId: NewId };

export type Hosts = { members: Members; links: Links };

/** Wires the fleet's membership and links. It returns once this replica knows every host. */
export async function startHosts(uses: Uses): Promise<Hosts> {
  const { database, fleet, silences, replicaId, replicas, ca, tokenNews, lanes } = uses;
  const { onRemoved, record, loops, clock, newId, onError } = uses;
  const roster = new Roster({ database, fleet, silences, loops, clock });
  const members = new Members({ database, roster, onRemoved, record, clock, newId });
  const links = new Links({ fleet, members, roster, replicaId, replicas, ca, tokenNews, lanes, loops, onError });
  await roster.refresh();
  roster.start();
  links.start();
  return { members, links };
}
