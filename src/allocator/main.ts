import { join } from "node:path";
import { allocatorProtocol } from "../contract/allocator-protocol.ts";
import { WebDriver } from "../drivers/web/web-driver.ts";
import { systemClock } from "../system/clock.ts";
import { readAllocatorConfig, readInstallId } from "../system/config-files.ts";
import { SqliteDatabase } from "../system/database.ts";
import { makePrivateDir } from "../system/files.ts";
import { randomId } from "../system/ids.ts";
import { localMachine } from "../system/machine.ts";
import { OwnedRoot } from "../system/owned-root.ts";
import { runService } from "../system/service.ts";
import { Allocator } from "./allocator.ts";
import { ALLOCATOR_MIGRATIONS } from "./store.ts";

await runService("allocator", async ({ home, log, fail, serve }) => {
  let config = readAllocatorConfig(home);
  const database = new SqliteDatabase(home.database("allocator"), ALLOCATOR_MIGRATIONS);
  const webRoot = new OwnedRoot(join(home.devices, "web"), readInstallId(home.allocatorConfig));
  const allocator = new Allocator(
    {
      clock: systemClock,
      newId: randomId,
      log,
      machine: await localMachine(makePrivateDir(home.devices)),
      drivers: [new WebDriver(webRoot, () => config.web)],
      config: () => config,
    },
    database,
  );
  allocator.start(fail);
  await serve(
    allocatorProtocol,
    allocator.handlers(() => {
      config = readAllocatorConfig(home);
    }),
  );
});
