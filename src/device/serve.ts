/** Wires the parts of a device's process, and records the process once it serves. */

import { randomBytes } from "node:crypto";
import { createServer } from "node:http";
import { join } from "node:path";
import { DEVICE_PROCESS_FILES } from "../contract/device-files.ts";
import type { PhoneLaunch, WebLaunch } from "../contract/device-launch.ts";
import { done } from "../contract/protocol.ts";
import { deviceProtocol } from "../contract/streams.ts";
import { writeJsonFile } from "../system/fs/files.ts";
import { collectSpentBuffers } from "../system/net/spent-buffers.ts";
import { identify } from "../system/process/processes.ts";
import { listenPrivately, serveRpc } from "../system/rpc/server.ts";
import type { DeviceKind } from "./kind.ts";
import { LiveView } from "./live/live-view.ts";
import { type Phone, startPhone } from "./phone/phone.ts";
import { AdmittedStreams } from "./streams/admitted-streams.ts";
import { asOwnRelay } from "./streams/own-relay.ts";
import type { Chromium } from "./web/chromium.ts";
import { startWebDevice } from "./web/web-device.ts";

export async function serveDevice(
  launch: PhoneLaunch | (WebLaunch & { chromium: Chromium }),
  dir: string,
): Promise<void> {
  const fileOf = (name: keyof typeof DEVICE_PROCESS_FILES): string => join(dir, DEVICE_PROCESS_FILES[name]);
  const device: DeviceKind & Partial<Phone> =
    launch.platform === "web"
      ? await startWebDevice(launch, launch.chromium, fileOf("noNews"))
      : await startPhone(launch, dir);

  collectSpentBuffers();
  const liveView = new LiveView(device.live);
  const { services, serveCdp } = device;
  const streams = new AdmittedStreams({ services, serveCdp, serveLive: liveView.serve.bind(liveView) });
  const streamServer = createServer().on("upgrade", (request, socket, head) => streams.upgrade(request, socket, head));
  await listenPrivately(streamServer, fileOf("streams"));
  device.endWhenUnused?.(() => streams.count > 0);

  const credential = randomBytes(24).toString("hex");
  await serveRpc(fileOf("control"), {
    protocol: deviceProtocol,
    handlers: {
      ...device.handlers,
      admit: (input) => {
        device.obey?.(input.rules);
        liveView.noteCommands(input.commands);
        return streams.admit(input);
      },
      review: (input) => {
        device.obey?.(input.rules);
        liveView.noteCommands(input.commands);
        return streams.review(input);
      },
      rehearse: (_nothing, signal) =>
        done(device.rehearse?.((work) => asOwnRelay({ streams, socketFile: fileOf("streams"), signal }, work))),
    },
    credentials: { admin: credential },
    log: { info: console.log, warn: console.warn, error: console.error },
  });
  writeJsonFile(fileOf("record"), { ...device.facts, process: await identify(process.pid), credential });
  // From here on there is a user's work in the device, which is worth more than the one connection that went wrong.
  process.on("uncaughtException", (error) => console.error(error));
}
