import type { ComponentChildren, JSX } from "preact";
import type { Status } from "../../src/contract/status.ts";
import type { Api } from "../host/api.ts";
import { useNow } from "../host/clock.ts";
import { HostProvider, useHost } from "../host/use-host.tsx";
import { clock } from "../words.ts";
import { useKeptFocus } from "./focus.ts";
import { Prose } from "./prose.tsx";

function describeMaintenance(
  { pauseReason, graceEndsAt, phase }: NonNullable<Status["maintenance"]>,
  now: number,
): string {
  if (pauseReason) return `The host is paused: ${pauseReason}. Existing leases carry on.`;
  if (!graceEndsAt) return "The host has resumed, and reopens when its checks are done.";
  return phase === "draining" && Date.parse(graceEndsAt) > now
    ? `Maintenance has begun. Leases end at ${clock(graceEndsAt)}.`
    : `The host is in maintenance (${phase}), and takes no new leases.`;
}

function Bar({ onSignOut }: { onSignOut: () => void }): JSX.Element {
  const { userId, isLive, connections, problem, status } = useHost();
  return (
    <header class="bar">
      <div class="bar-row">
        <h1 class="brand">simhost</h1>
        <span class={`pill dot ${isLive ? "good" : "warn"}`} role="status">
          {isLive ? "Live" : connections > 0 ? "Reconnecting" : "Connecting"}
        </span>
        <span class="user" title={userId}>
          {userId}
        </span>
        {status?.role && <span class="pill plain">Read only</span>}
        <button type="button" onClick={onSignOut}>
          Sign out
        </button>
      </div>
      {problem && (
        <p class="outage" role="alert">
          {problem} {status && "What you see may be out of date."}
        </p>
      )}
    </header>
  );
}

function Notices(): JSX.Element {
  const { status } = useHost();
  const now = useNow();
  const closure = status?.maintenance && describeMaintenance(status.maintenance, now);
  return (
    <>
      {[...(closure ? [closure] : []), ...(status?.warnings ?? [])].map((text) => (
        <p class="banner warn" role="status" key={text}>
          <Prose text={text} />
        </p>
      ))}
    </>
  );
}

type Props = { api: Api; userId: string; onSignOut: () => void; children: ComponentChildren };

/** What every page has once its user has signed in: the host's state, the bar, and the host's notices. */
export function Shell({ api, userId, onSignOut, children }: Props): JSX.Element {
  useKeptFocus();
  return (
    <HostProvider api={api} userId={userId}>
      <Bar onSignOut={onSignOut} />
      <main class="page" tabIndex={-1}>
        <Notices />
        {children}
      </main>
    </HostProvider>
  );
}
