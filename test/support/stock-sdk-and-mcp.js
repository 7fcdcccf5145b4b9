// Opens a page with the stock SDK, and then through the stock MCP server. It is a process so that Node trusts the CA.
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { createAgentDeviceClient } from "agent-device";

const [url] = process.argv.slice(2);
const { AGENT_DEVICE_DAEMON_BASE_URL: daemonBaseUrl, AGENT_DEVICE_DAEMON_AUTH_TOKEN: daemonAuthToken } = process.env;
const opening = { app: url, platform: "web", device: "Pixel 8" };

const stock = createAgentDeviceClient({ daemonBaseUrl, daemonAuthToken, session: "sdk" });
await stock.apps.open(opening);
const sdk = JSON.stringify(await stock.capture.snapshot());
await stock.sessions.close();

const cli = fileURLToPath(new URL("../../node_modules/agent-device/bin/agent-device.mjs", import.meta.url));
const agent = new Client({ name: "test", version: "1" });
await agent.connect(new StdioClientTransport({ command: process.execPath, args: [cli, "mcp"], env: process.env }));
const call = async (name, input) =>
  JSON.stringify(await agent.callTool({ name, arguments: { session: "mcp", ...input } }));
const mcp = (await call("open", opening)) + (await call("snapshot")) + (await call("close"));
await agent.close();

console.log(JSON.stringify({ sdk, mcp }));
