import type { JSX } from "preact";
import type { Lease } from "../../src/contract/api.ts";
import type { NewsOf } from "../../src/contract/live.ts";
import { describeUse } from "../../src/contract/silence.ts";
import { useNow } from "../host/clock.ts";
import { useHost } from "../host/use-host.tsx";
import { LeaseActions } from "../parts/lease-actions.tsx";
import { Problem } from "../parts/prose.tsx";
import { describeTimeLeft, holderOf } from "../words.ts";

function TimeLeft({ lease }: { lease: Lease }): JSX.Element {
  const now = useNow();
  const [left, use] = [describeTimeLeft(lease, now), describeUse(lease, now)];
  const share = (Date.parse(lease.expiresAt) - now) / lease.ttlMs;
  if (lease.state === "booting") return <>Starts when the device has booted</>;
  return (
    <>
      {left ?? "Lasts as long as its job"}
      {left && <i class={`gauge ${share < 0.2 ? "warn" : "accent"}`} style={{ "--share": Math.max(0, share) }} />}
      {use && <p class="quiet small sentence">{use}</p>}
    </>
  );
}

type Props = { lease: Lease; isHolder: boolean; viewers?: NewsOf<"viewers">["viewers"] };

export function LeasePanel({ lease, isHolder, viewers }: Props): JSX.Element {
  const { userId } = useHost();
  const { ended, label, exitCode } = lease;
  return (
    <section class="panel" aria-label="Lease" tabIndex={-1}>
      <dl class="details">
        <dt>Holder</dt>
        <dd>
          <strong>{holderOf(lease)}</strong>
          {label && <p class="quiet small">{label}</p>}
        </dd>
        <dt>Lease</dt>
        <dd>
          <code>{lease.id}</code>
        </dd>
        {lease.host && (
          <>
            <dt>Host</dt>
            <dd>
              <a class="to-hosts" href={`/hosts?${new URLSearchParams({ host: lease.host })}`}>
                {lease.host}
              </a>
            </dd>
          </>
        )}
        <dt>Time</dt>
        <dd>
          {ended ? "Ended" : <TimeLeft lease={lease} />}
          {exitCode !== undefined && <p class="quiet small">Its job exited with {exitCode}.</p>}
        </dd>
        {viewers && (
          <>
            <dt>Watching</dt>
            <dd>
              <ul class="viewers" aria-label="Watching" aria-live="polite">
                {viewers.map((viewer) => (
                  <li key={viewer.userId} class={`pill dot ${viewer.userId === userId ? "plain" : "good"}`}>
                    {viewer.userId === userId ? "you" : viewer.userId}
                  </li>
                ))}
              </ul>
            </dd>
          </>
        )}
      </dl>
      <Problem text={lease.notice} />
      {isHolder && !ended && <LeaseActions lease={lease} />}
    </section>
  );
}
