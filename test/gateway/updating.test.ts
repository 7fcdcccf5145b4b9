import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { readManifest } from "../../src/home/release.ts";
import { processesNaming, succeeded } from "../support/commands.ts";
import { TestGateway } from "../support/gateway.ts";
import { TestHost } from "../support/host.ts";
import { offlineNpm, Packer, replacing } from "../support/releases.ts";
import { Traffic } from "../support/traffic.ts";

const packer = new Packer();

test("no call fails while a host is drained, updated, resumed and rolled back under traffic @slow", async () => {
  // The next release speaks a later version of the link too.
  const edits = [replacing("src/contract/link-protocol.ts", "{ min: 1, max: 1 }", "{ min: 1, max: 2 }")];
  const tarball = packer.pack("9.0.0", { edits });
  const gateway = await TestGateway.start();
  await Promise.all([1, 2].map(async () => gateway.join(await offlineNpm(gateway.newHost({}, TestHost)).start())));
  const [alice, bob] = [await gateway.user("alice"), await gateway.user("bob")];
  await using traffic = await Traffic.start({ ...gateway, token: alice.token }, gateway.scratch);

  // The host under the traffic's own lease is updated, so its commands cross from one front end's link to the other's.
  const { host: name } = (await alice.status()).leases.find(({ lane }) => lane === "traffic");
  const host = gateway.hosts.find((one) => one.name === name);
  const listed = async () => (await gateway.ask("listHosts")).hosts.find((one) => one.name === name);
  const { pid: oldFrontend } = (await host.json("status")).processes.frontend;
  const states = new Set();
  const whileWatched = async (command) => {
    const done = succeeded(command);
    do states.add((await listed()).state);
    while (!(await Promise.race([done, sleep(20)])));
  };

  await succeeded(gateway.cli("gateway", "hosts", "drain", name));
  await whileWatched(host.cli("update", "--to", tarball));
  expect(await listed()).toMatchObject({ state: "draining", release: "9.0.0" });
  const { lease } = await bob.acquire();
  expect(lease.host).toBe(gateway.hosts.find((one) => one !== host).name);
  await bob.http("DELETE", `/v1/leases/${lease.id}`);
  await expect.poll(() => processesNaming(host.home).map(({ pid }) => pid)).not.toContain(oldFrontend);

  await succeeded(gateway.cli("gateway", "hosts", "resume", name));
  expect((await bob.acquire({ on: name })).lease.host).toBe(name);
  // An owner may forget to drain.
  await whileWatched(host.cli("rollback"));
  expect(await listed()).toMatchObject({ state: "online", release: readManifest().version });

  const { calls, failures } = await traffic.stop();
  expect([failures, [...states]]).toEqual([[], ["draining", "online"]]);
  expect(Object.values(calls).filter((count) => count > 1)).toHaveLength(5);
});
