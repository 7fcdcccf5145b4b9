/**
 * What a home may rely on that an older release lacks. An older release would start, ignore it and say nothing, so the
 * host changes only to a release that enforces every safeguard which the home needs.
 *
 * Add an entry with each new kind of limit, expiry or reservation, whether it is a setting or stored data.
 */

import type { AllocatorStore } from "../allocator/state/store.ts";
import { FRONTEND_MIGRATIONS, TokenRegistry } from "../api/tokens/registry.ts";
import type { Credential } from "../contract/frontend-protocol.ts";
import { PLATFORMS } from "../contract/shape.ts";
import { DAEMON_MIGRATIONS, type DaemonStore } from "../daemon/state/store.ts";
import type { Home, Service } from "../home/paths.ts";
import { ownersSettings } from "../home/settings.ts";
import type { SupervisorStore } from "../supervisor/state/store.ts";
import { type Database, type Migration, SqliteDatabase } from "../system/db/database.ts";

export type OpenedHome = {
  home: Home;
  databases: Record<Service, Database>;
  stores: { allocator: AllocatorStore; daemon: DaemonStore; supervisor: SupervisorStore };
};

export type Safeguard = {
  /** Releases compare these names, so a name never changes and is never removed. */
  name: string;
  isNeededBy: (opened: OpenedHome) => boolean;
  /** What a release without the safeguard would do. It completes the sentence "It would ...". */
  otherwise: string;
  /** What the owner can do so that the home no longer needs it. */
  fix: string;
};

/** 0.4.0 inserts into these tables by position, which fails once a table has more columns than it was created with. */
function insertsByName(service: Service, table: string, migrations: readonly Migration[]): Safeguard {
  const columnsIn = (database: Database): number => database.all("SELECT 1 FROM pragma_table_info(?)", table).length;
  return {
    name: `added columns in ${table}`,
    isNeededBy: ({ databases }) =>
      columnsIn(databases[service]) > columnsIn(new SqliteDatabase(":memory:", migrations.slice(0, 1))),
    otherwise: `fail to write to the table ${table}, which now has more columns than it knows`,
    fix: "Choose a release after 0.4.0, with `simhost update --to`.",
  };
}

function setByOwner(key: string, otherwise: string): Safeguard {
  const fix = `Run \`simhost config unset ${key}\`.`;
  return { name: key, isNeededBy: ({ home }) => key in ownersSettings(home), otherwise, fix };
}

function ofTokens(name: string, what: string, applies: (token: Credential) => boolean): Safeguard {
  const mayWork = ({ state }: Credential): boolean => state === "active" || state === "unconfirmed";
  return {
    name,
    isNeededBy: ({ databases }) =>
      new TokenRegistry({ database: databases.frontend, tenantId: "" }).list().filter(mayWork).some(applies),
    otherwise: `lock out the tokens that have ${what}, since it cannot enforce that`,
    fix: "`simhost tokens list` shows them. Revoke them with `simhost tokens revoke`.",
  };
}

export const SAFEGUARDS: readonly Safeguard[] = [
  insertsByName("frontend", "credentials", FRONTEND_MIGRATIONS),
  insertsByName("daemon", "audit", DAEMON_MIGRATIONS),
  ...PLATFORMS.map((platform) =>
    setByOwner(`leases.quotaBytes.${platform}`, `let one ${platform} lease fill the disk`),
  ),
  ofTokens("token roles", "a role", ({ role }) => role !== "user"),
  ofTokens("token expiry", "an expiry", ({ expiresAt }) => expiresAt !== null),
  setByOwner("leases.limits", "ignore the limits in leases.limits"),
  setByOwner("capacity.reserved", "give the slots in capacity.reserved to any user"),
  {
    name: "managed leases inside seats",
    isNeededBy: ({ stores }) => stores.daemon.leases.live().some(({ inSeat, ended }) => inSeat && !ended),
    otherwise: "keep a lease that was taken inside a seat after that seat has exited",
    fix: "Release those leases, or wait until their seats exit. `simhost status` lists them.",
  },
  {
    name: "groups that are still booting",
    isNeededBy: ({ stores }) =>
      stores.daemon.leases.live().some(({ group, acquiredAt, ended }) => group && !acquiredAt && !ended),
    otherwise: "grant a part of a group that is still booting",
    fix: "Try again when `simhost status` shows no lease as booting.",
  },
  {
    name: "link to a gateway",
    isNeededBy: ({ stores }) => stores.daemon.fleet.get()?.state === "joined",
    otherwise: "cut this host off from its fleet, since it has no link to a gateway",
    fix: "First run `simhost leave`, which ends the fleet's leases on this host.",
  },
  {
    name: "unreadable history",
    isNeededBy: ({ stores }) => Object.values(stores).some((store) => store.hasUnreadableHistory()),
    otherwise: "stop at a row of history that cannot be read",
    fix: "`simhost doctor` names the row. docs/operations.md shows how to delete it.",
  },
  {
    name: "private artifacts",
    isNeededBy: ({ stores }) => stores.daemon.artifacts.live().some(({ isPrivate }) => isPrivate === true),
    otherwise: "show private artifacts, such as those of lent devices and the results of suites, to the whole team",
    fix: "Have their makers delete them with `simhost artifacts delete`, or wait until they expire.",
  },
];
