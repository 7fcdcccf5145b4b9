import { type Platform, type ShapeRequest, sameUdid } from "../../../contract/shape.ts";
import type { HostView } from "../../hosts/fleet.ts";
import { countOn, takesWork } from "./fits.ts";

/** By host id, the slots that the host showed as free but would not give, such as those that it reserves for others. */
export type Barred = Record<string, number>;

export type Demand = { hosts: HostView[]; shapes: ShapeRequest[]; barred?: Barred; isOverdue?: boolean };

type Room = Record<Platform | "all", number> & { lent: string[]; isClosed: boolean };

function shownRoom(host: HostView): Room {
  const capacity = takesWork(host) ? host.status?.capacity : undefined;
  return {
    all: capacity?.free ?? 0,
    ios: capacity?.platforms.ios.free ?? 0,
    android: capacity?.platforms.android.free ?? 0,
    web: capacity?.platforms.web.free ?? 0,
    lent: [],
    isClosed: !capacity,
  };
}

/** The hosts' room, less what is spoken for. It grants nothing: only a host's answer counts. */
export class Paper {
  readonly #rooms = new Map<HostView, Room>();
  /** A long line has few hosts with any room, and most of its waits want the same. */
  readonly #roomy = new WeakMap<HostView[], HostView[]>();
  readonly #awaited = new Set<HostView[]>();

  /** How many more such devices the host could run after these. Below 0, it has no room for them. */
  spareOn(host: HostView, { shapes, barred }: Pick<Demand, "shapes" | "barred">): number {
    const room = this.#rooms.get(host) ?? shownRoom(host);
    if (room.isClosed) return -1;
    const lent = shapes[0]?.udid;
    if (lent !== undefined) {
      const isLeased = host.status?.leases.some(({ device }) => sameUdid(lent, device?.id));
      return isLeased || room.lent.some((other) => sameUdid(lent, other)) ? -1 : 0;
    }
    let spare = room.all - shapes.length;
    for (const { platform } of shapes) spare = Math.min(spare, room[platform] - countOn(platform, shapes));
    return spare - (barred?.[host.id] ?? 0);
  }

  take(host: HostView, shapes: ShapeRequest[], barred = 0): void {
    const room = this.#roomOf(host);
    for (const { platform, udid } of shapes) {
      if (udid !== undefined) room.lent.push(udid);
      else if (Math.min(room.all, room[platform]) > barred) {
        room.all--;
        room[platform]--;
      }
    }
  }

  /**
   * Gives a wait its slots, and says whether it fits. A group that does not fit yet still takes what there is on one
   * host, or single requests would take each slot as it came free.
   */
  serve(demand: Demand): boolean {
    const { hosts, shapes, barred, isOverdue } = demand;
    this.#awaited.add(hosts);
    const roomy = this.#roomy.get(hosts) ?? hosts.filter((host) => shownRoom(host).all > 0);
    this.#roomy.set(hosts, roomy);
    const [best] = (shapes[0]?.udid === undefined ? roomy : hosts)
      .map((host) => ({ host, spare: this.spareOn(host, demand), room: this.#roomOf(host) }))
      .filter(({ room }) => !room.isClosed)
      .sort((a, b) => b.spare - a.spare || b.room.all - a.room.all || a.host.id.localeCompare(b.host.id));
    if (!best) return false;
    this.take(best.host, shapes, barred?.[best.host.id]);
    if (best.spare >= 0 && isOverdue) best.room.isClosed = true;
    return best.spare >= 0;
  }

  /** The hosts on which a slot that has just come free may be the due of a wait that `serve` has seen. */
  awaited(): Set<HostView> {
    return new Set([...this.#awaited].flat());
  }

  #roomOf(host: HostView): Room {
    const room = this.#rooms.get(host) ?? shownRoom(host);
    this.#rooms.set(host, room);
    return room;
  }
}
