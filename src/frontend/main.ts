import { once } from "node:events";
import { listen } from "../api/http/listen.ts";
import { createServer } from "../api/http/server.ts";
import { CHECK_CERTIFICATE_EVERY_MS, ensureTls, trustForInvitations } from "../api/tls/tls.ts";
import { ConsoleSessions } from "../api/tokens/console-sessions.ts";
import { EndedTokens } from "../api/tokens/ended-tokens.ts";
import { LeaseTokens } from "../api/tokens/lease-tokens.ts";
import { LiveTickets } from "../api/tokens/live-tickets.ts";
import { FRONTEND_MIGRATIONS, TokenRegistry } from "../api/tokens/registry.ts";
import { type NewToken, TokenAdmin } from "../api/tokens/token-admin.ts";
import { frontendProtocol, type InvitedToken } from "../contract/frontend-protocol.ts";
import { done } from "../contract/protocol.ts";
import { encodeInvitation } from "../contract/tokens.ts";
import { connectDaemonPatiently } from "../daemon/client.ts";
import { readInstallId } from "../home/config-file.ts";
import { takeHandedPort } from "../home/handed-port.ts";
import { runService, stepAside } from "../home/service.ts";
import { readHostConfig } from "../home/settings.ts";
import type { Member } from "../link/member.ts";
import { systemClock } from "../system/async/clock.ts";
import { Loops } from "../system/async/loops.ts";
import { copyDatabase } from "../system/db/database.ts";
import { collectSpentBuffers } from "../system/net/spent-buffers.ts";
import { DaemonBackend } from "./daemon-backend.ts";
import { FleetMembership } from "./fleet-membership.ts";
import { finishAndExit } from "./retire.ts";

const RESUME_EVERY_MS = 2000;
const SAVE_USES_EVERY_MS = 60_000;

collectSpentBuffers();

await runService("frontend", async ({ home, log, openDatabase, beforeStop, serve }) => {
  const config = readHostConfig(home);
  const database = openDatabase(FRONTEND_MIGRATIONS);
  const tenantId = readInstallId(home.hostConfig);
  const tokens = new TokenRegistry({ database, tenantId });
  const endedTokens = new EndedTokens({ dir: home.endedTokens, registry: tokens });
  const markEnded = (): void => {
    // The databases have the change already, so a full disk must not fail it. The next start makes the files.
    try {
      endedTokens.agree();
    } catch (err) {
      log.warn({ err }, "ended tokens were not marked");
    }
  };
  const daemon = connectDaemonPatiently(home, "admin");
  const admin = new TokenAdmin(tokens, daemon, home.ownerToken, markEnded);
  markEnded();
  const leaseTokens = LeaseTokens.inFile(home.leaseTokenKey);
  let isRetired = false;
  const onError = (err: unknown, about: string): void => log.warn({ err, about }, "a step failed and will be retried");
  const loops = new Loops({ clock: systemClock, onError });
  loops.every(RESUME_EVERY_MS, "finishing changes of tokens", () => isRetired || admin.resume());
  loops.every(SAVE_USES_EVERY_MS, "saving when tokens were used", () => isRetired || tokens.saveUses());
  beforeStop(() => tokens.saveUses());

  const tls = await ensureTls(home, config);
  const trust = trustForInvitations(config, tls);
  const [backend, { trustedProxies }] = [new DaemonBackend(home), config];
  const app = await createServer(tls, {
    tokens,
    leaseTokens,
    liveTickets: new LiveTickets(),
    sessions: new ConsoleSessions({ database, tenantId }),
    admin,
    backend,
    log,
    trustedProxies,
  });
  const endpoint = await listen(app, { issuer: "host", config, tls, fd: takeHandedPort()?.fd });
  const refreshCertificate = async (): Promise<void> => {
    const { cert, key } = await ensureTls(home, config);
    app.server.setSecureContext({ cert, key });
  };
  setTimeout(
    () => loops.every(CHECK_CERTIFICATE_EVERY_MS, "renewing the certificate", refreshCertificate),
    CHECK_CERTIFICATE_EVERY_MS,
  );

  const invite = (created: NewToken): InvitedToken => ({
    ...created,
    invitation: encodeInvitation({ url: endpoint.publicUrl, token: created.token, ...trust }),
  });
  const fleet = new FleetMembership({
    home,
    loadMember: async (): Promise<Member> => {
      const link = await import("../link/member.ts");
      return new link.Member({ home, tenantId, backend, admin: daemon, loops, onError });
    },
  });
  await fleet.ifJoined();
  const retire = async (acceptUntil?: AbortSignal): Promise<void> => {
    isRetired = true;
    void loops.watch("saving when tokens were used", "", () => tokens.saveUses());
    stepAside(home, "frontend");
    if (acceptUntil) await once(acceptUntil, "abort");
    finishAndExit(app.server, home, fleet.makeWay());
  };
  await serve(frontendProtocol, {
    endpoint: () => endpoint,
    faults: () => loops.faults(),
    retire: () => done(retire()),
    makeWay: (_input, signal) => done(retire(signal)),
    leaseToken: ({ leaseId }) => ({ token: leaseTokens.issue({ credentialId: admin.ownerCredentialId(), leaseId }) }),
    fleet: async () => (await fleet.ifJoined())?.standing() ?? null,
    joinFleet: async (invitation) => (await fleet.member()).join(invitation),
    leaveFleet: async () => (await fleet.ifJoined())?.leave() ?? { left: null },
    listTokens: () => tokens.list(),
    createToken: async ({ userId, ...terms }) => invite(await admin.create(userId, terms)),
    confirmToken: ({ credentialId }) => admin.confirm(credentialId),
    copyForBackup: ({ path, daemonPath }) => done(admin.copyWithDaemon(() => copyDatabase(database, path), daemonPath)),
    copyState: ({ path }) => copyDatabase(database, path),
    rotateToken: async ({ credentialId, expiresAt }, signal) =>
      invite(await admin.rotate(credentialId, signal, expiresAt)),
    revokeToken: ({ credentialId }) => admin.revoke(credentialId),
  });
});
