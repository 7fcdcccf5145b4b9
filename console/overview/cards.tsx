import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import type { Lease, OWNER_USER_ID } from "../../src/contract/api.ts";
import { pagePath } from "../../src/contract/console.ts";
import { isSeatSimulator } from "../../src/contract/lease-kind.ts";
import { actsFor } from "../../src/contract/roles.ts";
import { describeUse } from "../../src/contract/silence.ts";
import type { Status } from "../../src/contract/status.ts";
import { useNow } from "../host/clock.ts";
import { useFileUrl } from "../host/use-file.ts";
import { useHost } from "../host/use-host.tsx";
import { TerminalSteps } from "../parts/command.tsx";
import { LeaseActions } from "../parts/lease-actions.tsx";
import { Prose } from "../parts/prose.tsx";
import { describeTimeLeft, holderOf, since, systemOf } from "../words.ts";

const SCREEN_EVERY_MS = 3000;
const TONES: Record<string, string> = {
  leased: "accent",
  warm: "good",
  idle: "good",
  quarantined: "bad",
  maintenance: "bad",
};
/** It is spelled out, so that the page need not load the API's schemas. */
const OWNER: typeof OWNER_USER_ID = "owner";
const SHOWS_A_SCREEN = ["leased", "warm", "idle", "maintenance"];

export type Listed = { device: Status["devices"][number]; lease?: Lease };

function Screen({ device: { name, shape, state, personal } }: Listed): JSX.Element {
  const { userId, status } = useHost();
  const isHidden = personal && !actsFor({ userId, role: status?.role }, OWNER);
  const path = SHOWS_A_SCREEN.includes(state) && !isHidden ? `/v1/devices/${name}/screen` : undefined;
  const { url } = useFileUrl(path, "image/png", SCREEN_EVERY_MS);
  return (
    <div class="screen">
      {url ? (
        <img src={url} alt={`The screen of this ${shape.deviceType}`} />
      ) : (
        <span>{state === "booting" ? "Booting…" : isHidden ? "Private screen" : "No picture"}</span>
      )}
    </div>
  );
}

function LeaseFacts({ lease }: { lease: Lease }): JSX.Element {
  const now = useNow();
  const [use, timeLeft] = [describeUse(lease, now), describeTimeLeft(lease, now)];
  return (
    <>
      <p>
        <strong>{holderOf(lease)}</strong> <span class="quiet">for {since(lease.createdAt, now)}</span>
      </p>
      {lease.label && <p class="label">{lease.label}</p>}
      {use && <p class="quiet small sentence">{use}</p>}
      {timeLeft && <p class="quiet small">{timeLeft}</p>}
    </>
  );
}

function IdleFacts({ isReady, bootedAt }: { isReady: boolean; bootedAt?: string }): JSX.Element {
  const now = useNow();
  return (
    <p class="quiet">
      {isReady ? "Ready for the next request" : "Not leased"}
      {bootedAt && `, up for ${since(bootedAt, now)}`}
    </p>
  );
}

type Props = Listed & {
  isOpen: boolean;
  /** The user has just asked for it here, so it is brought into view. */
  isNew: boolean;
  isLeaving: boolean;
  onRelease: (released: Promise<unknown>) => void;
};

export function DeviceCard({ device, lease, isOpen, isNew, isLeaving, onRelease }: Props): JSX.Element {
  const { shape, state, problem, bootedAt } = device;
  const { userId, status } = useHost();
  const own = actsFor({ userId, role: status?.role }, lease?.ownerUserId) ? lease : undefined;
  const page = lease && !isSeatSimulator(lease) && pagePath(lease.id);
  const notice = lease?.notice ?? problem;
  const ref = useRef<HTMLLIElement>(null);
  useEffect(() => {
    if (isNew) ref.current?.focus({ preventScroll: true });
  }, [isNew]);
  // The card grows when its boot ends.
  useEffect(() => {
    if (isNew && document.activeElement === ref.current) ref.current?.scrollIntoView({ block: "nearest" });
  }, [isNew, lease?.state]);
  return (
    <li ref={ref} class={`panel card ${own ? "own" : ""}`} aria-label={shape.deviceType} tabIndex={-1}>
      {page ? (
        <a class="to-device" href={page} tabIndex={-1}>
          <Screen device={device} />
          <span>{own ? "Open" : "Watch"}</span>
        </a>
      ) : (
        <Screen device={device} />
      )}
      <div class="facts">
        <div class="title">
          <h3>{page ? <a href={page}>{shape.deviceType}</a> : shape.deviceType}</h3>
          <span class={`pill ${isLeaving ? "plain" : (TONES[state] ?? "warn")}`}>{isLeaving ? "ending" : state}</span>
        </div>
        <p class="quiet small">
          {systemOf(shape)}
          {device.host && ` · on ${device.host}`}
        </p>
        {lease ? (
          <LeaseFacts lease={lease} />
        ) : (
          <IdleFacts isReady={TONES[state] === "good" && isOpen} bootedAt={bootedAt} />
        )}
        {notice && (
          <p class="problem">
            <Prose text={notice} />
          </p>
        )}
        {own && <LeaseActions lease={own} onRelease={onRelease} />}
      </div>
      {own && !isSeatSimulator(own) && (
        <details class="terminal">
          <summary>Use it from a terminal</summary>
          <TerminalSteps lease={own} />
        </details>
      )}
    </li>
  );
}

export function ByHandCard({ device: { name, udid, holders } }: { device: Status["external"][number] }): JSX.Element {
  const users = [...new Set(holders.map(({ seatId, executable }) => (seatId ? `seat ${seatId}` : executable)))];
  return (
    <li class="panel card" aria-label={name}>
      <div class="screen">
        <span>Not managed by simhost</span>
      </div>
      <div class="facts">
        <div class="title">
          <h3>{name}</h3>
          <span class="pill warn">booted by hand</span>
        </div>
        <p class="quiet">
          It takes a slot. {users.length > 0 ? `Used by ${users.join(", ")}.` : "No running process seems to use it."}
        </p>
        <code class="id">{udid}</code>
      </div>
    </li>
  );
}
