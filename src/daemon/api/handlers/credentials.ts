import { OWNER } from "../../../contract/audit.ts";
import { SIGN_IN_ACTION } from "../../../contract/console.ts";
import type { DaemonProtocol } from "../../../contract/daemon-protocol.ts";
import { done, type Handlers } from "../../../contract/protocol.ts";
import type { Credentials } from "../../access/credentials.ts";
import type { Journal } from "../../leases/journal.ts";
import type { Streams } from "../../leases/streams.ts";
import { type Audit, HOST } from "../../state/audit.ts";
import type { DaemonStore } from "../../state/store.ts";

type Uses = {
  store: DaemonStore;
  audit: Audit;
  credentials: Credentials;
  journal: Journal;
  streams: Streams;
};

type Answers = Pick<
  Handlers<DaemonProtocol>,
  | "audit"
  | "noteCredential"
  | "noteOwnerAction"
  | "noteSignIn"
  | "revokedCredentials"
  | "revokeCredential"
  | "transferControl"
  | "undoTransfer"
>;

/** The daemon's half of the token commands. */
export function credentialHandlers(uses: Uses): Answers {
  const { store, audit, credentials, journal, streams } = uses;

  const handlers: Answers = {
    audit: (query) => audit.read(query),
    noteCredential: (credential) => done(credentials.noteNew(credential)),
    noteOwnerAction: ({ action, subject, isScheduled }) =>
      done(store.commit(() => audit.record(isScheduled ? HOST : OWNER, action, subject))),
    noteSignIn: ({ principal }) =>
      done(store.commit(() => audit.record(principal, SIGN_IN_ACTION, principal.credentialId))),
    revokedCredentials: () => credentials.revokedIds(),
    revokeCredential: ({ credentialId }) => {
      credentials.revoke(credentialId);
      // This ends the credential's leases. After a crash between the two, the next tick does it.
      for (const lease of store.leases.live()) journal.current(lease);
      return done(streams.dropForbidden());
    },
    transferControl: (transfer) => done(credentials.transferControl(transfer)),
    undoTransfer: ({ from, to }) => done(credentials.undoTransfer(from, to)),
  };
  return handlers;
}
