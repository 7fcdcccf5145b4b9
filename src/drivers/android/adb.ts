import { pictureIn } from "../../android-tools/screencap.ts";
import { runTool, saidBy, type ToolResult } from "../../system/process/exec.ts";
import { parseAdbDevices } from "./parsers.ts";
import { askAdbServer } from "./ports.ts";
import { sdkTool } from "./sdk.ts";

const CALL_MS = 30_000;

/** With these a server scans no ports, sees no USB or network device, and cannot be killed by a client. */
export function privateServerEnvironment(port: number): Record<string, string> {
  return {
    ANDROID_ADB_SERVER_PORT: String(port),
    ADB_EMU: "0",
    ADB_USB: "0",
    ADB_MDNS: "0",
    ADB_REJECT_KILL_SERVER: "1",
    ADB_LOCAL_TRANSPORT_MAX_PORT: "5683",
  };
}

/** A client of one adb server. */
export class Adb {
  readonly serverPort: number;

  constructor(serverPort: number) {
    this.serverPort = serverPort;
  }

  async devices(signal: AbortSignal): Promise<Map<string, string>> {
    const { stdout, stderr } = await this.#run(["devices"], signal);
    return parseAdbDevices(stdout || stderr);
  }

  /** A server that does not scan learns of an emulator only when told. It is safe to repeat. */
  async announce(consolePort: number, signal: AbortSignal): Promise<void> {
    const reply = await askAdbServer(this.serverPort, `host:emulator:${consolePort + 1}`, signal);
    if (reply.startsWith("FAIL")) throw new Error(`adb refused the emulator: ${reply.slice(8)}`);
  }

  /** Has the server drop its connection to the emulator. One that is stuck `offline` is not replaced by `announce`. */
  async hangUp(serial: string, signal: AbortSignal): Promise<void> {
    await askAdbServer(this.serverPort, `host-serial:${serial}:reconnect`, signal);
  }

  async shell(serial: string, words: string[], signal: AbortSignal): Promise<string> {
    const result = await this.#run(["-s", serial, "shell", ...words], signal);
    if (result.exitCode !== 0) throw new Error(`adb shell ${words[0]} failed: ${saidBy(result)}`);
    return result.stdout.trim();
  }

  /** Undefined if the file does not exist. Old devices report no exit codes, so the text decides. */
  async readFile(serial: string, path: string, signal: AbortSignal): Promise<string | undefined> {
    const result = await this.#run(["-s", serial, "shell", "cat", path], signal);
    if (/No such file/.test(saidBy(result))) return undefined;
    if (result.exitCode !== 0) throw new Error(`adb could not read ${path}: ${saidBy(result)}`);
    return result.stdout.trim();
  }

  /** `exec-out` passes bytes through; `shell` would rewrite the line ends in them. */
  async screenshot(serial: string, signal: AbortSignal): Promise<Buffer> {
    const result = await this.#run(["-s", serial, "exec-out", "screencap", "-p"], signal, "latin1");
    if (result.exitCode !== 0) throw new Error(`adb could not take a screenshot: ${result.stderr.trim()}`);
    return pictureIn(Buffer.from(result.stdout, "latin1"));
  }

  /** Naming the host keeps older clients from starting a plain server of their own if ours has died. */
  #run(args: string[], signal: AbortSignal, encoding?: "latin1"): Promise<ToolResult> {
    const { ANDROID_SERIAL: _serial, ADB_SERVER_SOCKET: _socket, ...inherited } = process.env;
    const env = { ...inherited, ...privateServerEnvironment(this.serverPort) };
    const server = ["-H", "127.0.0.1", "-P", String(this.serverPort)];
    return runTool(sdkTool("adb"), [...server, ...args], { timeoutMs: CALL_MS, signal, env, encoding });
  }
}
