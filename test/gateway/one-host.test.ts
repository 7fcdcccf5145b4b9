import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { expect, onTestFinished, test } from "vitest";
import { BASE_ENV, SIMHOST, succeeded } from "../support/commands.ts";
import { writeLines } from "../support/evidence.ts";
import { TestGateway } from "../support/gateway.ts";
import { TestHost } from "../support/host.ts";
import { PLAYWRIGHT, playwrightProjects } from "../support/playwright.ts";
import { pageSaying, serveLocally } from "../support/streams.ts";
import { PIXEL } from "../support/user.ts";

test("`run`, `test`, Playwright and MCP each get their device on the host that they name @slow", async () => {
  const gateway = await TestGateway.start({ hosts: [{ "capacity.running": 9 }, {}], Host: TestHost });
  const { alice, start } = await playwrightProjects(gateway)({
    use: { simhost: { deviceType: "Pixel 8", on: "host-2" } },
    specs: [`test("has a page", async ({ page }) => expect(await page.evaluate(() => 1 + 1)).toBe(2));`],
  });
  // The first host has the most room and has booted the shape, so a request that named none would go there.
  const { lease: first } = await alice.acquire();
  expect(first.host).toBe("host-1");
  await alice.http("DELETE", `/v1/leases/${first.id}`);

  await succeeded(alice.cli("run", ...PIXEL, "--on", "host-2", "--", "true"));
  const script = writeLines(gateway, "a.ad", ["open http://localhost:3000"]);
  const reverse = ["--reverse", `3000:${await serveLocally(pageSaying("Hello"))}`];
  await succeeded(alice.cli("test", script, ...PIXEL, ...reverse, "--on", " Host-2"));
  await succeeded(start(PLAYWRIGHT, ["test"]).finished);

  const agent = new Client({ name: "agent", version: "1" });
  const server = { command: process.execPath, args: [SIMHOST, "mcp"], env: { ...BASE_ENV, ...alice.env } };
  await agent.connect(new StdioClientTransport(server));
  onTestFinished(() => agent.close());
  const acquire = async (on) =>
    (await agent.callTool({ name: "acquire", arguments: { platform: "web", device: "Pixel 8", on } }))
      .structuredContent;
  const { lease } = await acquire("host-2");
  await agent.callTool({ name: "release", arguments: { leaseId: lease.id } });

  const { leases } = (await alice.http("GET", "/v1/leases?ended=true")).body;
  expect(leases.filter(({ id }) => id !== first.id).map(({ host }) => host)).toEqual(Array(4).fill("host-2"));
  expect(await acquire("host-3")).toMatchObject({ outcome: "rejected", message: expect.stringContaining("host-3") });
  const mistyped = await alice.cli("run", ...PIXEL, "--on", "host-3", "--wait", "1m", "--", "true");
  expect(mistyped).toMatchObject({ code: 1, stderr: expect.stringContaining("host-3") });
});
