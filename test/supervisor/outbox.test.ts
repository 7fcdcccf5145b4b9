import { hostname } from "node:os";
import { expect, onTestFinished, test } from "vitest";
import { Home } from "../../src/home/paths.ts";
import { readHostConfig } from "../../src/home/settings.ts";
import { Outbox } from "../../src/supervisor/alerts/outbox.ts";
import { SUPERVISOR_MIGRATIONS, SupervisorStore } from "../../src/supervisor/state/store.ts";
import { SqliteDatabase } from "../../src/system/db/database.ts";
import { TestHost } from "../support/host.ts";
import { startReceiver } from "../support/receiver.ts";

function outboxFor(receiver) {
  const home = new Home(TestHost.forTest().configure({ "webhooks.urls": [receiver.url] }).home);
  const [store, lifetime] = [
    new SupervisorStore(new SqliteDatabase(":memory:", SUPERVISOR_MIGRATIONS)),
    new AbortController(),
  ];
  onTestFinished(() => lifetime.abort());
  const config = readHostConfig(home);
  const outbox = new Outbox({ home, store, log: { warn() {} }, config: () => config, signal: lifetime.signal });
  return { outbox, store };
}

test("a delivery is given up after its last retry, and a receiver's backlog is bounded", async () => {
  const { outbox, store } = outboxFor(await startReceiver(() => 500));
  for (let count = 0; count < 510; count++) outbox.send("test", { message: String(count) });
  const [oldest, ...rest] = store.outbox.live();
  expect([JSON.parse(oldest.body).data, rest.length]).toEqual([{ host: hostname(), message: "10" }, 499]);

  store.commit(() =>
    [{ ...oldest, tries: 9 }, ...rest.map((other) => ({ ...other, dueAt: Date.now() + 3_600_000 }))].map((one) =>
      store.outbox.put(one),
    ),
  );
  outbox.start();
  await expect
    .poll(() => store.outbox.get(oldest.id))
    .toMatchObject({ state: "failed", tries: 10, problem: "HTTP 500" });
});
