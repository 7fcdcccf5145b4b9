import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Status } from "../../src/contract/status.ts";
import { pause } from "../host/clock.ts";
import { useHost } from "../host/use-host.tsx";
import { AcquireForm } from "./acquire-form.tsx";
import { ByHandCard, DeviceCard, type Listed } from "./cards.tsx";

/** A released card keeps its place for this long, so that the next does not slide under a finger that is still there. */
const LINGER_MS = 3000;
/** Each card asks for its screen again and again, and a fleet may have hundreds. */
const FLEET_CARDS_AT_ONCE = 12;

/** The user's own leases come first, the newest at the top, just under the form that asked for it. */
function inOrder(cards: Listed[], userId: string): Listed[] {
  const rank = ({ lease }: Listed): number => (lease?.ownerUserId === userId ? Date.parse(lease.createdAt) : 0);
  return cards.toSorted((a, b) => rank(b) - rank(a));
}

export function Devices({ status }: { status: Status }): JSX.Element {
  const { capacity, devices, leases, external } = status;
  const { userId } = useHost();
  const [lingering, setLingering] = useState<Listed[]>([]);
  const [newLane, setNewLane] = useState<string>();
  const [most, setMost] = useState(status.hosts ? FLEET_CARDS_AT_ONCE : Number.POSITIVE_INFINITY);

  const linger = async (card: Listed, released: Promise<unknown>): Promise<void> => {
    setLingering((old) => [...old, card]);
    await released.then(
      () => pause(LINGER_MS),
      () => undefined,
    );
    setLingering((old) => old.filter((other) => other !== card));
  };
  const current = devices
    .filter(({ name }) => !lingering.some(({ device }) => device.name === name))
    .map((device) => ({ device, lease: leases.find(({ id }) => id === device.leaseId) }));
  const cards = inOrder([...lingering, ...current], userId);
  const byHand = external.filter(({ udid }) => !devices.some(({ id }) => id === udid));

  return (
    <section aria-labelledby="devices" tabIndex={-1}>
      <div class="heading">
        <h2 id="devices">Devices</h2>
        {!status.role && <AcquireForm status={status} onAsked={setNewLane} />}
      </div>
      {cards.length + byHand.length === 0 && (
        <p class="panel empty">
          No device is running.{" "}
          {!capacity.unavailable && (
            <>
              Acquire one here, or with <code>simhost run</code>.
            </>
          )}
        </p>
      )}
      <ul class="cards">
        {cards.slice(0, most).map((card) => (
          <DeviceCard
            key={card.lease?.id ?? card.device.name}
            {...card}
            isOpen={!capacity.unavailable}
            isNew={newLane !== undefined && card.lease?.lane === newLane}
            isLeaving={lingering.includes(card)}
            onRelease={(released): void => void linger(card, released)}
          />
        ))}
        {byHand.map((device) => (
          <ByHandCard key={device.udid} device={device} />
        ))}
      </ul>
      {(cards.length > most || status.isCut) && (
        <div class="actions">
          {cards.length > most && (
            <button type="button" onClick={(): void => setMost(most + FLEET_CARDS_AT_ONCE)}>
              Show more devices
            </button>
          )}
          {status.isCut && (
            <p class="quiet">
              The fleet has more than is listed here. See{" "}
              <a class="to-hosts" href="/hosts">
                its hosts
              </a>
              .
            </p>
          )}
        </div>
      )}
    </section>
  );
}
