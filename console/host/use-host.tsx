import { type ComponentChildren, createContext, type JSX } from "preact";
import { useContext, useEffect } from "preact/hooks";
import type { HostEvent, Status } from "../../src/contract/status.ts";
import type { Api } from "./api.ts";
import { useEvents } from "./use-events.ts";
import { type Polled, usePolled } from "./use-polled.ts";

/** Idle limits and commands change without an event. */
const STATUS_EVERY_MS = 5000;

type Host = {
  api: Api;
  userId: string;
  status?: Status;
  /** Oldest first. */
  events: HostEvent[];
  isLive: boolean;
  /** Changes each time that the page has reconnected. */
  connections: number;
  /** Why the page may be out of date. */
  problem?: string;
  /** Reads the status again now. */
  refresh: () => void;
};

const HostContext = createContext<Host | undefined>(undefined);

type Props = { api: Api; userId: string; children: ComponentChildren };

/** Follows the host, once for all that is inside it. */
export function HostProvider({ api, userId, children }: Props): JSX.Element {
  const { events, isConnected, connections, ...stream } = useEvents(api);
  const { value, refresh, ...read } = usePolled({
    key: "status",
    read: (signal) => api.call<Status>("GET", "/v1/status", undefined, signal),
    everyMs: STATUS_EVERY_MS,
    restartOn: connections,
  });
  useEffect(() => {
    // A fleet too large to list has a long status, and events without a pause.
    if (!value?.isCut) refresh();
  }, [events]);
  const problem = read.problem ?? stream.problem;
  const host = { api, userId, status: value, events, isLive: isConnected && !problem, connections, problem, refresh };
  return <HostContext.Provider value={host}>{children}</HostContext.Provider>;
}

export function useHost(): Host {
  const host = useContext(HostContext);
  if (!host) throw new Error("useHost needs a HostProvider");
  return host;
}

/** The answer to a `GET`, kept current. */
export function useAnswer<T>(path: string, everyMs: number): Polled<T> {
  const { api, connections } = useHost();
  const read = (signal: AbortSignal): Promise<T> => api.call<T>("GET", path, undefined, signal);
  return usePolled({ key: path, read, everyMs, restartOn: connections });
}
