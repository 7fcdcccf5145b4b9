/** One replica as a process: its database, its certificate, its port, its owner's socket, and its stop. */

import { readFileSync } from "node:fs";
import { listen } from "../api/http/listen.ts";
import { createServer } from "../api/http/server.ts";
import { CHECK_CERTIFICATE_EVERY_MS, ensureTls, sharedNameTls, trustForInvitations } from "../api/tls/tls.ts";
import { LeaseTokens } from "../api/tokens/lease-tokens.ts";
import type { NewToken } from "../api/tokens/token-admin.ts";
import { OWNER } from "../contract/audit.ts";
import type { GatewayConfig, ServerConfig } from "../contract/config.ts";
import { SimhostError } from "../contract/errors.ts";
import type { Endpoint } from "../contract/frontend-protocol.ts";
import { gatewayProtocol, LISTED_HOSTS } from "../contract/gateway-protocol.ts";
import { done } from "../contract/protocol.ts";
import { isoTime } from "../contract/text.ts";
import { encodeInvitation } from "../contract/tokens.ts";
import { gatewaySettings, readGatewayConfig } from "../home/gateway-home.ts";
import type { ServiceContext } from "../home/service.ts";
import { STOP_SIGNALS } from "../home/service.ts";
import { setIn } from "../home/settings-files.ts";
import { sleep, systemClock } from "../system/async/clock.ts";
import { randomId } from "../system/ids.ts";
import { certificatesIn } from "../system/net/certificates.ts";
import { hostOf } from "../system/net/proxy-variables.ts";
import { identityIn } from "./access/identity.ts";
import { RequestsInFlight } from "./api/requests-in-flight.ts";
import { createGateway } from "./gateway.ts";
import { addHostRoutes } from "./hosts/routes.ts";
import { openDatabase } from "./open-database.ts";
import { listHosts } from "./watch/status.ts";

/** Together they are less than launchd allows a stop. */
const FINISH_REQUESTS_MS = 45_000;
const SIGN_OFF_MS = 3000;

/** The certificate covers the advertised address, and with no `publicUrl` invitations name that address. */
function servedAs(config: GatewayConfig): ServerConfig {
  const advertised = config.advertise ? [hostOf(new URL(config.advertise))] : [];
  const tls = { ...config.tls, names: [...config.tls.names, ...advertised] };
  return { ...config, tls, publicUrl: config.publicUrl ?? config.advertise };
}

/** The caller holds the home's lock. A signal stops the gateway, and ends the process. */
export async function serveGateway({ home, log, serve }: ServiceContext): Promise<Endpoint> {
  let config = readGatewayConfig(home);
  const served = servedAs(config);
  const database = await openDatabase(home);
  const { fleetId, authority, leaseTokenKey } = await identityIn(database);
  const tls = await ensureTls(home, served, authority);
  const trust = trustForInvitations(config, tls);

  const gateway = await createGateway({
    database,
    clock: systemClock,
    newId: randomId,
    log,
    fleetId,
    ca: certificatesIn(readFileSync(tls.caFile, "utf8")).join(""),
    config: () => config,
  });
  const { credentials, browserSecrets, tokens, audit, replicas, loops } = gateway;
  let isStopping = false;
  const app = await createServer(tls, {
    tokens: credentials,
    leaseTokens: new LeaseTokens(leaseTokenKey),
    liveTickets: browserSecrets,
    sessions: browserSecrets,
    backend: gateway.backend,
    log,
    trustedProxies: config.trustedProxies,
    // A short outage of the database is no reason to leave the load balancer: live leases go on through it.
    requireHealthy(): void {
      if (isStopping) throw new SimhostError("service_restarting", "This replica is stopping.", "Try again.");
      credentials.contact.requireKept();
    },
  });
  addHostRoutes(app, gateway);
  const renewCertificates = async (): Promise<void> => {
    const { cert, key } = await ensureTls(home, served, authority);
    app.server.setSecureContext({ cert, key });
    const shared = await sharedNameTls(home, served, authority);
    if (shared) app.server.addContext(shared.name, { cert: shared.cert, key: shared.key });
  };
  await renewCertificates();
  const requests = new RequestsInFlight(app.server);
  const endpoint = await listen(app, { issuer: "gateway", config: served, tls }).catch(async (error: unknown) => {
    await replicas.leave();
    throw error;
  });
  loops.every(CHECK_CERTIFICATE_EVERY_MS, "renewing the certificate", renewCertificates);
  // Hosts and users come back to the port that was picked.
  if (endpoint.listen !== config.listen) setIn(gatewaySettings(home), "listen", endpoint.listen);

  const stop = async (): Promise<void> => {
    if (isStopping) return;
    isStopping = true;
    log.info({}, "the gateway is stopping");
    await requests.finish(FINISH_REQUESTS_MS);
    const signedOff = Promise.allSettled([credentials.saveUses(), replicas.leave()]).then(() => database.close());
    await Promise.race([signedOff.catch(() => undefined), sleep(systemClock, SIGN_OFF_MS)]);
    // This exit code tells launchd or systemd to leave the gateway stopped.
    process.exit(0);
  };
  for (const signal of STOP_SIGNALS) process.on(signal, stop);

  const invite = <T extends NewToken>(created: T): T & { invitation: string } => ({
    ...created,
    invitation: encodeInvitation({ url: endpoint.publicUrl, token: created.token, ...trust }),
  });
  await serve(gatewayProtocol, {
    endpoint: () => endpoint,
    faults: () => loops.faults(),
    reloadConfig: ({ changed }) => {
      config = readGatewayConfig(home);
      return done(audit.record(OWNER, "change setting", changed));
    },
    audit: (query) => audit.read(query),
    deliveries: () => gateway.outbox.recent(),
    testWebhooks: () =>
      done(
        database.transaction((transaction) =>
          gateway.outbox.add(transaction, "test", { message: "This is a test of the gateway's webhooks." }),
        ),
      ),
    webhookSecret: async () => ({ secret: await gateway.outbox.secret() }),
    inviteHost: async ({ name }) => {
      const [{ token, expiresAt }, url] = [await gateway.members.invite(name), endpoint.publicUrl];
      return { invitation: encodeInvitation({ url, token, host: name, ...trust }), expiresAt: isoTime(expiresAt), url };
    },
    listHosts: async ({ limit = LISTED_HOSTS }) => {
      const [invited] = await Promise.all([gateway.members.invited(), gateway.fleet.refreshChanged()]);
      const hosts = gateway.fleet.all();
      return {
        hosts: listHosts(hosts, limit),
        invited: invited.slice(0, limit).map(({ name, expiresAt }) => ({ name, expiresAt: isoTime(expiresAt) })),
        isCut: Math.max(hosts.length, invited.length) > limit || undefined,
      };
    },
    drainHost: ({ name, isDraining }) => done(gateway.members.setDraining(name, isDraining)),
    removeHost: ({ name }) => done(gateway.members.remove(name)),
    listTokens: () => tokens.list(),
    createToken: async ({ userId, ...terms }) => invite(await tokens.create(userId, terms)),
    rotateToken: async ({ credentialId, expiresAt }, signal) =>
      invite(await tokens.rotate(credentialId, signal, expiresAt)),
    revokeToken: ({ credentialId }) => tokens.revoke(credentialId),
  });
  return endpoint;
}
