import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { succeeded } from "../support/commands.ts";
import { startCounting } from "../support/counting.ts";
import { TestHost } from "../support/host.ts";
import { offlineNpm, Packer } from "../support/releases.ts";
import { sdkOf } from "../support/streams.ts";

const packer = new Packer();

/** A network that can go silent, as Wi-Fi does: nothing is closed, and nothing gets through. */
async function startNetwork(host) {
  const sockets = new Set();
  let isDown = false;
  const server = createServer((client) => {
    const upstream = isDown ? undefined : connect(Number(new URL(host.url).port), "127.0.0.1");
    for (const socket of upstream ? [client, upstream] : [client]) sockets.add(socket.on("error", () => {}));
    if (upstream) client.pipe(upstream).pipe(client);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const dropFor = async (ms) => {
    isDown = true;
    for (const socket of sockets) socket.unpipe().pause();
    await sleep(ms);
    isDown = false;
  };
  return { url: `https://127.0.0.1:${server.address().port}`, dropFor };
}

test("a connection outlives 20 seconds of silence, and after a longer break the port is set up again @slow", async () => {
  const host = await TestHost.start();
  const [alice, { url, dropFor }] = [await host.user("alice"), await startNetwork(host)];
  const { expectCounting, notices } = await startCounting(alice, sdkOf({ ...alice, host: { ...host, url } }));
  await dropFor(20_000);
  await expectCounting();
  expect(notices).toEqual([]);

  await dropFor(55_000);
  await expect.poll(() => notices.join()).toContain("The reversed port 3000 works again");
  expect(await alice.pageText("work")).toContain("broken");
  await alice.command("work", "open", ["http://localhost:3000/again"]);
  await expect.poll(() => alice.pageText("work")).toMatch(/counting/);
});

test("a connection outlives an update and a rotation of its user's token @slow", async () => {
  const host = await offlineNpm(TestHost.forTest().configure()).start();
  const [alice, laptop] = [await host.user("alice"), await host.user("alice")];
  const { expectCounting, notices } = await startCounting(alice, sdkOf(laptop));
  await succeeded(host.cli("tokens", "rotate", laptop.credentialId));
  await succeeded(host.cli("update", "--to", packer.pack("9.0.0")));
  await host.kill("frontend");
  await expectCounting();
  expect(notices).toEqual([]);
});
