import { useEffect, useRef, useState } from "preact/hooks";
import type { HostEvent, Status } from "../../src/contract/status.ts";
import { type Api, explain } from "./api.ts";
import { pause } from "./clock.ts";
import { useIsVisible } from "./use-polled.ts";

const EVENTS_KEPT = 300;
const RECONNECT_MS = 1000;

type Stream = {
  events: HostEvent[];
  isConnected: boolean;
  /** How many times the stream has connected. */
  connections: number;
  problem?: string;
};

/** The host's latest events. A hidden tab gives its stream up, since a browser has only six connections to a host. */
export function useEvents(api: Api): Stream {
  const [stream, setStream] = useState<Stream>({ events: [], isConnected: false, connections: 0 });
  const cursor = useRef<number>(undefined);
  const isVisible = useIsVisible();

  useEffect(() => {
    if (!isVisible) return;
    const stop = new AbortController();
    const onEvents = (events: HostEvent[]): void => {
      cursor.current = events.at(-1)?.seq ?? cursor.current;
      setStream((old) =>
        old.isConnected && events.length === 0
          ? old
          : {
              events: [...old.events, ...events].slice(-EVENTS_KEPT),
              isConnected: true,
              connections: old.connections + (old.isConnected ? 0 : 1),
            },
      );
    };
    const follow = async (): Promise<undefined> => {
      cursor.current ??= Math.max(0, (await api.call<Status>("GET", "/v1/status")).eventsAfter - EVENTS_KEPT);
      await api.follow(cursor.current, stop.signal, onEvents);
    };
    const keepFollowing = async (): Promise<void> => {
      while (!stop.signal.aborted) {
        const problem = await follow().catch(explain);
        if (stop.signal.aborted) return;
        setStream((old) => ({ ...old, isConnected: false, problem }));
        await pause(RECONNECT_MS);
      }
    };
    void keepFollowing();
    return (): void => stop.abort();
  }, [api, isVisible]);

  return stream;
}
