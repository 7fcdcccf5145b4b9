import { expect, test } from "vitest";
import { TestGateway } from "../support/gateway.ts";
import { TestUser } from "../support/user.ts";

test("a gateway starts, serves a token that it made, and serves it again on the same port after a stop", async () => {
  const gateway = TestGateway.forTest();
  const started = await gateway.json("gateway", "start", "--detach", "--listen", "127.0.0.1:0");
  expect(started).toEqual({ url: expect.stringMatching(/^https:/), caFile: expect.any(String) });
  const created = await gateway.json("gateway", "tokens", "create", "alice");
  const alice = new TestUser(Object.assign(gateway, started), created);
  expect((await alice.http("GET", "/v1/me")).body.userId).toBe("alice");

  expect(await gateway.json("gateway", "stop")).toEqual({ stopped: true });
  await gateway.start();
  expect(gateway.url).toBe(started.url);
  expect((await alice.http("GET", "/v1/me")).body.userId).toBe("alice");
});
