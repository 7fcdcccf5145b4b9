/** Lets a device's process be the relay of a stream to itself. */

import { once } from "node:events";
import * as http2 from "node:http2";
import { connect, type Socket } from "node:net";
import type { Duplex } from "node:stream";
import { WebSocket } from "ws";
import { type Problem, SimhostError } from "../../contract/errors.ts";
import { systemClock, withDeadline } from "../../system/async/clock.ts";
import { socketAddress } from "../../system/fs/short-path.ts";
import { ResumableStream } from "../../system/net/resumable.ts";
import type { AdmittedStreams } from "./admitted-streams.ts";

const [STREAM_ID, LASTS_MS] = ["own-relay", 10_000];
const OVER: Problem = { reason: "stream_closed", message: "The device's stream to itself is over." };

/** Opens a connection to one of the device's services. */
export type Request = (path: string) => Promise<Duplex>;

export type OwnWork = (request: Request, signal: AbortSignal) => Promise<void>;

type Uses = { streams: AdmittedStreams; socketFile: string; signal: AbortSignal };

/**
 * Only for a device that has no lease. So `signal` must abort when the caller goes, since the next daemon may lease the
 * device at once. When this returns, the stream is gone, and has not counted as use.
 */
export async function asOwnRelay({ streams, socketFile, signal }: Uses, work: OwnWork): Promise<void> {
  const { ticket } = streams.admit({ streamId: STREAM_ID, kind: "relay", isResume: false, forMs: LASTS_MS });
  const createConnection = (): Socket => connect(socketAddress(socketFile));
  const socket = new WebSocket(`ws://device/${ticket}`, { createConnection });
  const bytes = new ResumableStream().on("error", () => undefined);
  const session = http2.connect("http://device", { createConnection: () => bytes }).on("error", () => undefined);
  const request = async (path: string, bounded: AbortSignal): Promise<Duplex> => {
    const stream = session.request({ ":method": "POST", ":path": path }).on("error", () => undefined);
    const [{ ":status": status }] = await once(stream, "response", { signal: bounded });
    if (status === 200) return stream;
    throw new SimhostError("stream_broken", `The device refused its own request for ${path}.`);
  };
  try {
    socket.once("open", () => bytes.attach(socket)).on("error", (error) => bytes.destroy(error));
    await withDeadline(systemClock, { ms: LASTS_MS, what: "The device's stream to itself", signal }, (bounded) =>
      work((path) => request(path, bounded), bounded),
    );
  } finally {
    streams.review({ extend: [], forMs: 0, drop: [{ streamId: STREAM_ID, why: OVER }] });
    bytes.destroy();
    socket.terminate();
  }
}
