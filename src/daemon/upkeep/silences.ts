/** A job that hangs keeps renewing its lease. That matters once others cannot get a device. */

import type { Lease } from "../../contract/api.ts";
import type { HostConfig } from "../../contract/config.ts";
import { describeShape } from "../../contract/shape.ts";
import { describeUse, silentMs } from "../../contract/silence.ts";
import type { Status } from "../../contract/status.ts";
import type { Clock } from "../../system/async/clock.ts";
import { Part } from "../../system/part.ts";
import type { LeaseRecord } from "../state/records.ts";
import type { DaemonStore } from "../state/store.ts";

type Uses = { store: DaemonStore; status: () => Promise<Status>; clock: Clock; config: () => HostConfig };

export class Silences extends Part<Uses> {
  /** The leases that have long been silent, while no slot is left for their platform. */
  inTheWay({ leases, capacity }: Status): Lease[] {
    const isFull = ({ shape }: Lease): boolean => {
      const { free, unavailable } = capacity.platforms[shape.platform];
      return free === 0 && !unavailable;
    };
    return leases.filter((lease) => silentMs(lease, this.uses.clock.now()) >= this.#longMs() && isFull(lease));
  }

  /** Announces each silence once. */
  async watch(): Promise<void> {
    const { store, status, clock } = this.uses;
    const isNews = ({ state, seat, lastUsedAt = clock.now(), announcedSilenceFrom }: LeaseRecord): boolean =>
      state === "active" && !seat && lastUsedAt !== announcedSilenceFrom && clock.now() - lastUsedAt >= this.#longMs();
    if (!store.leases.live().some(isNews)) return;
    for (const lease of this.inTheWay(await status())) {
      const record = store.leases.get(lease.id);
      if (!record || !isNews(record)) continue;
      store.commit(() => {
        store.leases.put({ ...record, announcedSilenceFrom: record.lastUsedAt });
        store.announce({ type: "lease.silent", lease, reason: this.#describe(lease) });
      });
    }
  }

  #describe(lease: Lease): string {
    const { id, ownerUserId, label, shape } = lease;
    const which = `${ownerUserId}'s ${describeShape(shape)}${label ? ` "${label}"` : ""}`;
    return `No slot is free, and ${which} has been ${describeUse(lease, this.uses.clock.now())}. If its job has hung, run \`simhost release ${id} --force --reason TEXT\`.`;
  }

  #longMs(): number {
    return this.uses.config().leases.longSilenceSeconds * 1000;
  }
}
