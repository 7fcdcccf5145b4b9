/** How the host finds a device's own process, by the folder in which that process keeps its sockets. */

import { existsSync } from "node:fs";
import { join } from "node:path";
import { DEVICE_PROCESS_FILES } from "../contract/device-files.ts";
import { type DeviceProtocol, deviceProcessRecordSchema, deviceProtocol } from "../contract/streams.ts";
import { readRecord } from "../system/fs/files.ts";
import type { ProcessIdentity } from "../system/process/processes.ts";
import { RpcClient } from "../system/rpc/client.ts";

export type DeviceProcess = {
  client: RpcClient<DeviceProtocol>;
  process: ProcessIdentity;
  streamSocket: string;
  /** Looks at a file, which costs far less than a call. */
  mayHaveNews: () => boolean;
};

/** Undefined if no process has served from the folder. The caller closes the client. */
export function findDeviceProcess(dir: string): DeviceProcess | undefined {
  const record = readRecord(join(dir, DEVICE_PROCESS_FILES.record), deviceProcessRecordSchema);
  if (!record) return undefined;
  const target = { socketFile: join(dir, DEVICE_PROCESS_FILES.control), credential: record.credential };
  const client = new RpcClient(deviceProtocol, target);
  const [streamSocket, noNewsFile] = [join(dir, DEVICE_PROCESS_FILES.streams), join(dir, DEVICE_PROCESS_FILES.noNews)];
  return { client, process: record.process, streamSocket, mayHaveNews: () => !existsSync(noNewsFile) };
}
