import { OWNER } from "../../contract/audit.ts";
import { hostSettingsSchema } from "../../contract/config.ts";
import { endingOf } from "../../contract/endings.ts";
import { isoTime } from "../../contract/text.ts";
import { systemClock } from "../../system/async/clock.ts";
import type { Database } from "../../system/db/database.ts";
import type { Log } from "../../system/fs/log.ts";
import { Audit } from "../state/audit.ts";
import { DaemonStore } from "../state/store.ts";

const FACTS_OF_THE_OLD_MACHINE = ["allocatorCursor", "epoch", "fleet", "heldForDeploy", "runCommands", "toldLeads"];
/** Their records stand for devices, processes and files, none of which a backup holds. */
const TABLES_OF_THE_OLD_MACHINE = ["attempt_keys", "claims", "seats", "heavy", "uploads", "artifacts"];

/** Leaves only history and revocations in a database from a backup. What was live ends as of `backedUpAt`. */
export function endWhatWasLive(database: Database, log: Log, backedUpAt: number): void {
  const store = new DaemonStore(database, systemClock, log);
  store.commit(() => {
    for (const lease of store.leases.live()) {
      const ended = lease.ended ?? endingOf(lease, "host_restored", "Ask for a new device.");
      const untold = lease.ended ? lease.untold : lease.acquiredAt !== undefined;
      store.leases.put({ ...lease, state: "finished", finishedAt: backedUpAt, ended, untold, streams: undefined });
    }
    for (const wait of store.waits.live()) store.waits.put({ ...wait, end: "lapsed", finishedAt: backedUpAt });
    for (const table of TABLES_OF_THE_OLD_MACHINE) database.run(`DELETE FROM ${table}`);
    for (const name of FACTS_OF_THE_OLD_MACHINE) database.run("DELETE FROM facts WHERE name = ?", name);
    const audit = new Audit({ database, clock: systemClock, config: () => hostSettingsSchema.parse({}) });
    audit.record(OWNER, "restore", `the backup of ${isoTime(backedUpAt)}`);
  });
}
