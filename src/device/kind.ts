import type { Handlers } from "../contract/protocol.ts";
import type { DeviceProtocol } from "../contract/streams.ts";
import type { LiveSource } from "./live/source.ts";
import type { CdpClient } from "./streams/admitted-streams.ts";
import type { OwnWork } from "./streams/own-relay.ts";
import type { Services } from "./streams/services.ts";

/** All that differs between the processes of a browser, an emulator and a simulator. */
export type DeviceKind = {
  services: Services;
  serveCdp?: (client: CdpClient) => void;
  live: LiveSource;
  handlers: Omit<Handlers<DeviceProtocol>, "admit" | "review" | "rehearse">;
  /** Does what a user's tools do first, and leaves no trace. */
  rehearse?: (onOwnStream: (work: OwnWork) => Promise<void>) => Promise<void>;
  /** Goes into the process's record, for whoever started it. */
  facts?: object;
};
