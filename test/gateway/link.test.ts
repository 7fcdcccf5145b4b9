import { expect, test } from "vitest";
import { TestGateway } from "../support/gateway.ts";

test("a host joins and leaves", async () => {
  const gateway = await TestGateway.start({ hosts: 1 });
  const [host] = gateway.hosts;
  expect((await host.json("status")).fleet).toMatchObject({ name: "host-1", state: "linked" });
  expect(await host.json("leave")).toMatchObject({ left: true, warnings: [] });
});
