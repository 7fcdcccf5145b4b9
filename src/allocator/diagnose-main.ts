/** Prints the platforms' checks for a host that is not running. It opens no database and changes nothing. */

import { localDrivers } from "../drivers/local-drivers.ts";
import { systemClock } from "../system/clock.ts";
import { readAllocatorConfig } from "../system/config-files.ts";
import { Home } from "../system/home.ts";
import { createLog } from "../system/log.ts";
import { diagnose } from "./diagnose.ts";

const home = Home.fromEnvironment();
const config = readAllocatorConfig(home);
console.log(
  JSON.stringify(
    await diagnose({ clock: systemClock, drivers: localDrivers(home, () => config, createLog(home.log("allocator"))) }),
  ),
);
