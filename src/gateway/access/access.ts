import type { GatewayConfig } from "../../contract/config.ts";
import type { Clock } from "../../system/async/clock.ts";
import type { Loops } from "../../system/async/loops.ts";
import type { Fleet } from "../hosts/fleet.ts";
import type { GatewayDatabase } from "../store/database.ts";
import { PRUNE_EVERY_MS } from "../store/rows.ts";
import { Audit } from "./audit.ts";
import { BrowserSecrets } from "./browser-secrets.ts";
import { READ_EVERY_MS } from "./contact.ts";
import { Credentials } from "./credentials.ts";
import { type Announce, Expiries } from "./expiries.ts";
import { BEAT_EVERY_MS, type Replica, Replicas } from "./replicas.ts";
import { TokenChanges } from "./token-changes.ts";
import { TokenNews } from "./token-news.ts";

const SAVE_USES_EVERY_MS = 10_000;

type Uses = {
  database: GatewayDatabase;
  clock: Clock;
  loops: Loops;
  fleet: Fleet;
  fleetId: string;
  own: Replica;
  config: () => GatewayConfig;
  announce: Announce;
};

export type Access = {
  audit: Audit;
  credentials: Credentials;
  replicas: Replicas;
  tokenNews: TokenNews;
  tokens: TokenChanges;
  expiries: Expiries;
  browserSecrets: BrowserSecrets;
};

/** Wires who may use the fleet. It returns once this replica knows every credential. */
export async function startAccess(uses: Uses): Promise<Access> {
  const { database, clock, loops, fleet, fleetId, own, config, announce } = uses;
  const audit = new Audit({ database, clock, keepDays: (): number => config().audit.keepDays });
  const credentials = new Credentials({ database, clock, fleetId });
  const replicas = new Replicas({ database, clock, own, tokensVersion: (): number => credentials.version });
  const tokenNews = new TokenNews({ database, credentials, fleet, clock });
  const tokens = new TokenChanges({ database, credentials, replicas, tokenNews, audit, clock });
  const expiries = new Expiries({ database, credentials, audit, clock, announce });
  const browserSecrets = new BrowserSecrets({ database, credentials, clock });

  const every = (ms: number, job: string, pass: () => Promise<unknown>): (() => void) => {
    loops.every(ms, job, pass);
    return () => void loops.watch(job, "", pass);
  };
  // In this order, a change either is read here or waits for this replica.
  await replicas.beat();
  await credentials.contact.refresh();
  await replicas.look();
  database.listen(
    "tokens",
    every(READ_EVERY_MS, "reading the tokens", () => credentials.contact.refresh()),
  );
  database.listen(
    "replicas",
    every(BEAT_EVERY_MS, "looking for replicas", () => replicas.look()),
  );
  credentials.onChange(every(BEAT_EVERY_MS, "reporting to other replicas", () => replicas.beat()));
  credentials.onChange(every(READ_EVERY_MS, "telling hosts of ended tokens", () => tokenNews.tellAll()));
  loops.every(READ_EVERY_MS, "ending expired tokens", () => expiries.keepTime());
  loops.every(SAVE_USES_EVERY_MS, "saving when tokens were used", () => credentials.saveUses());
  loops.every(PRUNE_EVERY_MS, "deleting old sign-ins", () => browserSecrets.prune());
  loops.every(PRUNE_EVERY_MS, "deleting old entries of the audit", () => audit.prune());
  return { audit, credentials, replicas, tokenNews, tokens, expiries, browserSecrets };
}
