import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { findOnPath } from "../../src/system/process/exec.ts";
import { ROOT } from "./commands.ts";

/** scripts/setup.js unpacks Debian's nginx in the second of these. */
export const NGINX = findOnPath(
  "nginx",
  [process.env.PATH, join(ROOT, "node_modules/.cache/nginx/usr/sbin")].join(delimiter),
);

/** Debian's nginx has its stream module in a file apart. Other builds have it built in. */
const STREAM_MODULE = join(dirname(NGINX ?? ""), "../lib/nginx/modules/ngx_stream_module.so");

export const CAN_BALANCE =
  Boolean(NGINX) &&
  (existsSync(STREAM_MODULE) || /--with-stream(\s|$)/.test(spawnSync(NGINX, ["-V"], { encoding: "utf8" }).stderr));

const shownIn = (page) => /^```nginx\n(.*?)^```/ms.exec(readFileSync(join(ROOT, page), "utf8"))[1];

/** nginx in front of a host, with the configuration that the docs show. Only its ports, its name and its folder differ. */
export function startNginx(host, port, { cert, key }) {
  const dir = join(host.scratch, "nginx");
  const site = shownIn("docs/networks.md")
    .replace("listen 443", `listen 127.0.0.1:${port}`)
    .replace("https://127.0.0.1:7410", host.url)
    .replaceAll("devices.example.com", "localhost")
    .replaceAll("/etc/nginx", dir);
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${dir};`);
  mkdirSync(dir);
  copyFileSync(host.caFile, join(dir, "simhost-ca.pem"));
  for (const [name, text] of Object.entries({ "devices.pem": cert, "devices.key": key }))
    writeFileSync(join(dir, name), text);
  return run(dir, `events {} http { access_log off; ${temporary.join(" ")} ${site} }`);
}

/** nginx in front of a gateway's two replicas, as the docs show it. */
export function startBalancer({ scratch, replicas }, port) {
  const dir = join(scratch, "balancer");
  const stream = shownIn("docs/fleet.md")
    .replace("listen 7420", `listen 127.0.0.1:${port}`)
    .replace(/mini-(\d)\.example\.com:7420/g, (_name, number) => new URL(replicas[number - 1].url).host);
  mkdirSync(dir);
  return run(dir, `${existsSync(STREAM_MODULE) ? `load_module ${STREAM_MODULE};` : ""} events {} ${stream}`);
}

async function run(dir, configuration) {
  writeFileSync(join(dir, "nginx.conf"), `daemon off; master_process off; pid ${dir}/pid; ${configuration}`);
  const child = spawn(NGINX, ["-p", dir, "-e", "stderr", "-c", join(dir, "nginx.conf")], {
    stdio: ["ignore", "ignore", "pipe"],
  });
  const exited = once(child, "close");
  let said = "";
  child.stderr.on("data", (data) => (said += data));
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
  });
  // nginx writes its pid once it listens.
  await expect.poll(() => existsSync(join(dir, "pid")) || said).toBe(true);
}
