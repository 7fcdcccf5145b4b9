// Stands in for `sdkmanager`, which exits 0 whether or not it installs anything.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DIR, logCall, takeFault, whileStalled } from "./tool.js";

const ABI = process.arch === "arm64" ? "arm64-v8a" : "x86_64";
const OFFERED = ["35;google_apis", "35;google_apis_playstore", "35;android-tv", "37.0;google_apis_ps16k"].map(
  (image) => `system-images;android-${image};${ABI}`,
);
const LICENCE = join(DIR, "sdk/licenses/android-sdk-license");

const [command, name] = process.argv.slice(2);
logCall("sdkmanager", process.argv.slice(2));
const isNew = takeFault("sdkmanager") === "version-23";
if (isNew) console.error("Warning: sdkmanager is deprecated. Use `android sdk`.");

function accepts() {
  if (existsSync(LICENCE)) return true;
  process.stdout.write("Accept? (y/N): ");
  if (!isNew && !readFileSync(0, "utf8").startsWith("y")) return false;
  mkdirSync(join(LICENCE, ".."), { recursive: true });
  writeFileSync(LICENCE, "accepted");
  return true;
}

if (command === "--version") console.log(isNew ? "23.0" : "19.0");
else if (command === "--list")
  console.log(
    OFFERED.map((image) => (isNew ? `  ${image.replaceAll(";", "/")}  9.0.0  Image` : `  ${image} | 9 | Image `)).join(
      "\n",
    ),
  );
else if (command === "--licenses") accepts();
else if (!OFFERED.includes(name)) console.log(`Package ${name} not found.`);
else if (!accepts()) console.log("Skipping following packages as the license is not accepted:");
else {
  process.stdout.write("[=====      ] 33% Downloading\r");
  await whileStalled("download");
  const dir = join(DIR, "sdk", name.replaceAll(";", "/"));
  mkdirSync(dir, { recursive: true });
  if (takeFault("install") !== "ignored") writeFileSync(join(dir, "source.properties"), "Pkg.Revision=9\n");
}
