/** Things that are not the host's, put where a careless clean-up would take them. */
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { readInstallId } from "../../src/home/config-file.ts";
import { OwnedRoot } from "../../src/system/fs/owned-root.ts";

export const STRANGER = "stranger";

/** Returns the function that lists those that have gone. */
export function plantBystanders({ host, home }) {
  const web = new OwnedRoot(join(home.devices, "web"), readInstallId(home.allocatorConfig));
  const [inside, outside] = [web.pathOf(STRANGER), join(host.scratch, STRANGER)];
  web.ensure();
  const files = [inside, outside].map((dir) => {
    mkdirSync(dir);
    writeFileSync(join(dir, "keep"), "");
    return join(dir, "keep");
  });
  symlinkSync(outside, `${inside}-link`);
  const planted = [...files, `${inside}-link`, ...(host.tools ? [plantSimulator(host.tools)] : [])];
  return () => planted.filter((path) => !existsSync(path));
}

function plantSimulator(tools) {
  const udid = tools.simctl(
    "create",
    "iPhone 16",
    "com.apple.CoreSimulator.SimDeviceType.iPhone-16",
    "com.apple.CoreSimulator.SimRuntime.iOS-18-6",
  );
  return join(tools.userHome, "Library/Developer/CoreSimulator/Devices", udid, "device.plist");
}
