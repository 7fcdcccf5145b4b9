import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import type { Simhost } from "../client/simhost.ts";
import { DeviceServer } from "./server.ts";

/** Returns once the agent has gone, and its devices have been given back. */
export async function serveOverStdio(host: Simhost): Promise<void> {
  const server = new DeviceServer(host);
  const gone = new Promise((resolve) => {
    process.stdin.once("close", resolve).once("end", resolve);
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, resolve);
  });
  await server.mcp.connect(new StdioServerTransport());
  await gone;
  await server.close();
}
