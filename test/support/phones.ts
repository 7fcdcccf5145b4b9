import { execFile, spawn } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, vi } from "vitest";
import { privateServerEnvironment } from "../../src/drivers/android/adb.ts";
import { BASE_ENV, launch, processesNaming, SIMHOST } from "./commands.ts";
import { ownPort } from "./ports.ts";

/** The real adb, as a client of the server on that port. Naming the address keeps it from starting a server. */
export function adbOn(port, env = {}) {
  const options = { env: { ...BASE_ENV, ...env, ADB_SERVER_SOCKET: `tcp:127.0.0.1:${port}` }, timeout: 60_000 };
  return (...args) => {
    const { promise, resolve } = Promise.withResolvers();
    const child = execFile("adb", args, options, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
    child.stdin.end();
    return Object.assign(promise, { child });
  };
}

export const hostsAdbServer = (host) =>
  JSON.parse(readFileSync(join(host.home, "allocator/devices/adb/server.json"), "utf8"));

/** A user's machine with an adb server of its own, which scans no ports. `launch` runs simhost there. */
export async function withAdbServer(user) {
  const port = await ownPort();
  const { url, caFile, scratch } = user.host;
  const env = { ...privateServerEnvironment(port), HOME: scratch, ADB_SERVER_SOCKET: `tcp:127.0.0.1:${port}` };
  const server = spawn("adb", ["nodaemon", "server"], {
    env: { ...BASE_ENV, ...privateServerEnvironment(port), HOME: scratch },
    stdio: "ignore",
  });
  await vi.waitUntil(async () => (await adbOn(port)("devices")).code === 0, 30_000);
  const login = { SIMHOST_HOME: user.dir, SIMHOST_URL: url, SIMHOST_TOKEN: user.token, SIMHOST_CA: caFile };
  return {
    adb: adbOn(port),
    launch: (...args) => launch(SIMHOST, args, { env: { ...env, ...login }, cwd: scratch }),
    stop: () => server.kill("SIGKILL"),
  };
}

export async function leasePhone(user, platform, lane = "phone") {
  const asking = () =>
    user.acquire({ lane, shape: { platform, deviceType: platform === "ios" ? "iPhone 16" : "Pixel 8" } });
  await vi.waitFor(async () => expect(await asking()).toMatchObject({ outcome: "acquired" }), 60_000);
  return (await asking()).lease;
}

/** What the connection of an app in the emulator to its `localhost:port` is answered. */
export async function fetchInEmulator(adb, serial, port) {
  const local = (await adb("-s", serial, "forward", "tcp:0", `tcp:${port}`)).stdout.trim();
  if (!/^\d+$/.test(local)) return "offline";
  const answer = await fetch(`http://127.0.0.1:${local}`).then(
    (reply) => reply.text(),
    () => "refused",
  );
  await adb("-s", serial, "forward", "--remove", `tcp:${local}`);
  return answer;
}

export const phoneProcess = (leaseId) => processesNaming(`SIMHOST_FAMILY=${leaseId}-phone`)[0]?.pid;

export function phoneFolders({ home }) {
  return existsSync(join(home, "phones"))
    ? readdirSync(join(home, "phones")).filter((name) => !name.startsWith("."))
    : [];
}
