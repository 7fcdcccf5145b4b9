// Stands in for `xcodebuild`: its version, its two first-run checks, runtime downloads, and the XCTest runner.
import { exit, logCall, takeFault, whileStalled, writeJson } from "./tool.js";
import { XCODE_FILE, xcode } from "./xcode-state.js";
import { buildForTesting, testWithoutBuilding } from "./xctest-runner.js";

const args = process.argv.slice(2);
logCall("xcodebuild", args);
const fault = takeFault(args[0].replace(/^-/, ""));

if (args[0] === "-version") {
  if (fault)
    exit(
      1,
      "xcode-select: error: tool 'xcodebuild' requires Xcode, but active developer directory is a command line tools instance",
    );
  console.log(`Xcode 26.6\nBuild version ${xcode.build}`);
} else if (args[0] === "-downloadPlatform") {
  const version = args[args.indexOf("-buildVersion") + 1];
  if (fault === "no-connection") exit(70, "Unable to connect to simulator.");
  if (!/^(18\.[0-6]|26\.[0-5])$/.test(version)) exit(70, `iOS ${version} is not available for download.`);
  const progress = (text) => process.stdout.write(`Downloading iOS ${version} Simulator (23A343) (arm64): ${text}\r`);
  progress("0,1% (10,6 MB of 7,99 GB)");
  progress("42,5% (3,4 GB of 7,99 GB)");
  await whileStalled("download");
  progress("Done.");
  if (fault !== "ignored") writeJson(XCODE_FILE, { ...xcode, runtimes: { ...xcode.runtimes, [version]: "23A343" } });
} else if (args[0] === "build-for-testing") {
  await buildForTesting(args, fault);
} else if (args[0] === "test-without-building") {
  await testWithoutBuilding(args, fault);
} else if (fault) {
  exit(69, args[0] === "-license" ? "You have not agreed to the Xcode license agreements." : "");
}
