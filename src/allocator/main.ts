import { allocatorProtocol } from "../contract/allocator-protocol.ts";
import { localDrivers } from "../drivers/local-drivers.ts";
import { systemClock } from "../system/clock.ts";
import { readAllocatorConfig } from "../system/config-files.ts";
import { SqliteDatabase } from "../system/database.ts";
import { makePrivateDir } from "../system/files.ts";
import { randomId } from "../system/ids.ts";
import { localMachine } from "../system/machine.ts";
import { runService } from "../system/service.ts";
import { Allocator } from "./allocator.ts";
import { ALLOCATOR_MIGRATIONS } from "./store.ts";

await runService("allocator", async ({ home, log, fail, serve }) => {
  let config = readAllocatorConfig(home);
  const database = new SqliteDatabase(home.database("allocator"), ALLOCATOR_MIGRATIONS);
  const allocator = new Allocator(
    {
      clock: systemClock,
      newId: randomId,
      log,
      machine: await localMachine(makePrivateDir(home.devices)),
      drivers: localDrivers(home, () => config, log),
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
