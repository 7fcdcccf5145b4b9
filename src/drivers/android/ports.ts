import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { adbText } from "../../android-tools/adb-text.ts";

/** Binds the loopback port for a moment. Returns it, or undefined if it is taken. Port 0 finds any free one. */
export async function freePort(port: number): Promise<number | undefined> {
  const server = createServer();
  try {
    await once(server.listen(port, "127.0.0.1"), "listening");
    return (server.address() as AddressInfo).port;
  } catch {
    return undefined;
  } finally {
    await new Promise((resolve) => server.close(resolve));
  }
}

/** Sends one request to an adb server, and returns its first reply, which may be a silent close. */
export async function askAdbServer(port: number, request: string, signal: AbortSignal): Promise<string> {
  const bounded = AbortSignal.any([signal, AbortSignal.timeout(5000)]);
  const socket = connect({ host: "127.0.0.1", port, signal: bounded });
  socket.write(adbText(request));
  for await (const chunk of socket) return String(chunk);
  return "";
}
