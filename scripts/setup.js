// Gets a checkout ready on a fresh machine: Node 24, the packages, a build and a browser. Node 20 can run it.
// With a script as its argument, it then runs that script on Node 24.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { becomeNode, findNode } from "../bin/node24.js";
import { CONDA_POSTGRES, findPostgres } from "./postgres.js";

const STEP_TIMEOUT_MS = 20 * 60_000;

const root = fileURLToPath(new URL("..", import.meta.url));
const node = findNode();
const env = { ...process.env, PATH: [dirname(node), process.env.PATH].join(delimiter) };

const asRoot = process.getuid?.() === 0 ? [] : ["sudo", "-n"];
const [aptFile, ...aptGet] = [...asRoot, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"];

function succeeds(file, args, cwd = root) {
  return spawnSync(file, args, { cwd, env, stdio: "ignore", timeout: STEP_TIMEOUT_MS }).status === 0;
}

function run(file, args) {
  const { status, stdout, stderr } = spawnSync(file, args, {
    cwd: root,
    env,
    encoding: "utf8",
    timeout: STEP_TIMEOUT_MS,
    maxBuffer: 2 ** 26,
  });
  if (status === 0) return;
  console.error(`${stdout ?? ""}${stderr ?? ""}\nSet-up failed at: ${file} ${args.join(" ")}`);
  process.exit(1);
}

function installPackages() {
  const stamp = join(root, "node_modules", ".simhost-lock");
  const lock = createHash("sha256")
    .update(readFileSync(join(root, "package-lock.json")))
    .digest("hex");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === lock) return;
  console.error("Installing the packages...");
  run("npm", ["ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"]);
  writeFileSync(stamp, lock);
}

/** Installs a Debian package if this user may, and otherwise says what to install. */
function installTool(aptPackage, brewCask, purpose, { isOptional = false } = {}) {
  if (!succeeds(aptFile, [...aptGet, "--version"])) {
    const how =
      process.platform === "darwin" ? `brew install --cask ${brewCask}` : `sudo apt-get install ${aptPackage}`;
    console.error(`${purpose}. Install it, for example with \`${how}\`, and run this again.`);
    if (isOptional) return;
    process.exit(1);
  }
  console.error(`Installing ${aptPackage} with apt-get...`);
  succeeds(aptFile, [...aptGet, "update"]);
  (isOptional ? succeeds : run)(aptFile, [...aptGet, "install", "-y", aptPackage]);
}

/** Installing Debian's nginx would start a web server on port 80, so its packages are only unpacked, which needs no root. */
function unpackNginx() {
  const dir = join(root, "node_modules", ".cache", "nginx");
  if (existsSync(join(dir, "usr", "lib", "nginx", "modules"))) return;
  mkdirSync(dir, { recursive: true });
  const download = () => succeeds("apt-get", ["download", "nginx", "libnginx-mod-stream"], dir);
  if (download() || (succeeds(aptFile, [...aptGet, "update"]) && download()))
    for (const name of readdirSync(dir).filter((one) => one.endsWith(".deb"))) succeeds("dpkg", ["-x", name, "."], dir);
  if (!existsSync(join(dir, "usr", "sbin", "nginx")))
    console.error(
      "The tests of a reverse proxy are skipped without nginx. Install it, for example with `brew install nginx`.",
    );
}

/** Debian's package would make a cluster and serve it on port 5432, unless this file says otherwise while it is installed. */
function installDebiansPostgres() {
  const setting = "/etc/postgresql-common/createcluster.d/simhost-tests.conf";
  const [file, ...words] = [...asRoot, "env"];
  const write = 'mkdir -p "$(dirname "$0")" && echo "create_main_cluster = false" > "$0"';
  if (!succeeds(aptFile, [...aptGet, "--version"]) || !succeeds(file, [...words, "sh", "-c", write, setting])) return;
  succeeds(aptFile, [...aptGet, "update"]);
  succeeds(aptFile, [...aptGet, "install", "-y", "--no-install-recommends", "postgresql"]);
  succeeds(file, [...words, "rm", setting]);
}

function installPostgres() {
  console.error("Installing PostgreSQL...");
  installDebiansPostgres();
  const fromCondaForge = ["create", "-y", "-p", CONDA_POSTGRES, "--override-channels", "-c", "conda-forge"];
  if (findPostgres() || succeeds("micromamba", [...fromCondaForge, "postgresql"])) return;
  console.error(
    "The gateway's tests need PostgreSQL's `initdb` and `postgres` on the PATH, or micromamba to get them.",
  );
  process.exit(1);
}

const script = process.argv.slice(2);
const findBrowser = 'import("./dist/drivers/web/browser.js").then(({ findBrowser }) => findBrowser(null))';

installPackages();
run(node, [join(root, "node_modules", "typescript", "bin", "tsc")]);
run(node, [join(root, "scripts", "bundle.js")]);
if (!succeeds(node, ["-e", findBrowser]))
  installTool("chromium", "google-chrome", "Web devices need Google Chrome or Chromium");
const isChaos = script[0] === "test/chaos/main.ts";
if ((script[0] === "scripts/check.ts" || isChaos) && !succeeds("adb", ["version"]))
  installTool("adb", "android-platform-tools", "The Android tests need adb");
if (script[0] === "scripts/check.ts" && !succeeds("chromedriver", ["--version"]))
  installTool("chromium-driver", "chromedriver", "One test is skipped without chromedriver", { isOptional: true });
if (script[0] === "scripts/check.ts" && !succeeds("nginx", ["-v"])) unpackNginx();
if ((script[0] === "scripts/check.ts" || (isChaos && script.includes("--fleet"))) && !findPostgres()) installPostgres();

if (script.length > 0) becomeNode(node, script, env);
