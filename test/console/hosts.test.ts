import { expect, test } from "vitest";
import { statusOf as statusOfFleet } from "../../src/gateway/watch/status.ts";
import { leaseOf, statusOf } from "../gateway/scripted-fleet.ts";
import { flawsOf, PHONE, sharedConsole } from "../support/console.ts";
import { TestGateway } from "../support/gateway.ts";

const openAs = sharedConsole();

test("the page of hosts shows each host's state and leases, readably on any screen @slow", async () => {
  const gateway = await TestGateway.start({ hosts: [{ "capacity.running": 3 }, { "capacity.running": 3 }] });
  const alice = await gateway.user("alice");
  await alice.acquire({ on: "host-2", label: "checkout tests" });
  const page = await openAs(alice);
  await page.getByText("on host-2").waitFor();
  await page.getByRole("link", { name: "Hosts" }).click();
  const card = (name) => page.getByRole("listitem", { name });
  await card("host-2").getByText("1 of 3 running").waitFor();
  await gateway.hosts[0].cli("stop");
  await card("host-1").getByText("cut off").waitFor();
  for (const viewport of [page.viewportSize(), PHONE.viewport]) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme });
      expect(await flawsOf(page)).toEqual([]);
    }
  }
  await card("host-2").getByRole("link", { name: "Pixel 8" }).click();
  await page.getByRole("region", { name: "Lease" }).getByRole("link", { name: "host-2" }).waitFor();
});

test("among 1,000 hosts the console draws a few at a time, and finds any by its name @slow", async () => {
  const hosts = Array.from({ length: 1000 }, (_, index) => {
    const leases = Array.from({ length: 10 }, (_one, lease) =>
      leaseOf(`l${index}-${lease}`, { host: `mini-${index}` }),
    );
    return { id: String(index), name: `mini-${index}`, release: "0.6.0", link: {}, status: statusOf(leases, 12) };
  });
  const answer = (route) => {
    const named = hosts.filter(({ name }) =>
      name.includes(new URL(route.request().url()).searchParams.get("host") ?? ""),
    );
    const status = statusOfFleet(hosts, new Map(named.map((host) => [host, host.status.leases])), "bob");
    return route.fulfill({ json: { ...status, eventsAfter: 0 } });
  };
  const bob = await (await TestGateway.start()).user("bob");
  const page = await openAs(bob, { prepare: (fresh) => fresh.route("**/v1/status*", answer) });
  await expect.poll(() => page.getByRole("listitem", { name: "Pixel 8" }).count()).toBe(12);
  await page.getByRole("link", { name: "Hosts", exact: true }).click();
  const cards = page.getByRole("listitem", { name: "mini-" });
  await expect.poll(() => cards.count()).toBe(24);
  await page.getByRole("button", { name: "Show more hosts" }).click();
  await expect.poll(() => cards.count()).toBe(48);
  await page.getByLabel("Find a host").fill("mini-987");
  await page.getByRole("button", { name: "Show all 10 leases" }).click();
  await expect.poll(() => cards.getByRole("link").count()).toBe(10);
});
