import type { HostConfig } from "../../../contract/config.ts";
import type { DaemonProtocol } from "../../../contract/daemon-protocol.ts";
import type { Handlers } from "../../../contract/protocol.ts";
import { longestCommandMs } from "../../devices/horizon.ts";
import type { FleetContact } from "../../leases/fleet-contact.ts";
import type { Journal } from "../../leases/journal.ts";
import type { Streams } from "../../leases/streams.ts";
import type { DaemonStore } from "../../state/store.ts";

type Uses = { store: DaemonStore; contact: FleetContact; journal: Journal; streams: Streams; config: () => HostConfig };

type Answers = Pick<Handlers<DaemonProtocol>, "noteMembership" | "noteGatewayHeard" | "timeLimits">;

/** What the front end tells of the host's link to a gateway. */
export function linkHandlers({ store, contact, journal, streams, config }: Uses): Answers {
  const handlers: Answers = {
    noteMembership: async ({ state }) => {
      contact.noteMembership(state);
      // This ends the leases of a fleet that the host is no longer in. After a crash, the next tick does it.
      for (const lease of store.leases.live()) journal.current(lease);
      if (state !== "joined") await streams.dropForbidden();
      return {};
    },
    noteGatewayHeard: ({ heard }) => {
      if (heard) contact.noteHeard(heard);
      return { wantsNews: contact.wantsNews() };
    },
    timeLimits: () => ({
      defaultTtlMs: config().leases.idleSeconds * 1000,
      longestCommandMs: longestCommandMs(config()),
    }),
  };
  return handlers;
}
