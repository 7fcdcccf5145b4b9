import { execFileSync } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { issueServerCertificate } from "../../src/api/tls/certificates.ts";
import { launch, SIMHOST, succeeded } from "../support/commands.ts";
import { InstantHost } from "../support/host.ts";
import { PIXEL } from "../support/user.ts";

/** Connects to each `NAME@PORT` on loopback, checks the certificate for that name, and prints what it accepted. */
const VISITOR = `
  const tls = require("node:tls");
  const visit = (site) => new Promise((resolve) => {
    const [name, port] = site.split("@");
    const checkServerIdentity = (_host, certificate) => tls.checkServerIdentity(name, certificate);
    const socket = tls.connect({ host: "127.0.0.1", port, checkServerIdentity }, () => socket.end(() => resolve([name])));
    socket.on("error", () => resolve([]));
  });
  Promise.all(process.argv.slice(1).map(visit)).then((names) => console.log(JSON.stringify(names.flat())));`;

const read = (path) => readFileSync(path, "utf8");
const pairAt = (path) => ({ cert: read(`${path}.pem`), key: read(`${path}.key`) });
const siteOf = (host, name) => `${name}@${new URL(host.url).port}`;

async function serve(name, certificate) {
  const server = createServer(certificate);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return `${name}@${server.address().port}`;
}

function sitesSignedBy(authority, names) {
  return Promise.all(names.map(async (name) => serve(name, await issueServerCertificate(authority, [name]))));
}

function cliOf(user, env = {}) {
  const login = { SIMHOST_URL: user.host.url, SIMHOST_TOKEN: user.token, SIMHOST_CA: user.host.caFile };
  return (...args) => launch(SIMHOST, args, { env: { SIMHOST_HOME: user.dir, ...login, ...env } }).finished;
}

async function acceptedByJob(cli, sites) {
  return (await succeeded(cli("run", ...PIXEL, "--", process.execPath, "-e", VISITOR, ...sites))).json;
}

/** Makes NAME.pem and NAME.key as an operator would, signed by `issuer` or else by themselves. */
function openssl(host, name, { subject, extensions, issuer }) {
  const path = join(host.scratch, name);
  const run = (words) => execFileSync("openssl", words.split(" "), { stdio: "ignore" });
  run(`req -new -newkey rsa:2048 -nodes -subj ${subject} -keyout ${path}.key -out ${path}.csr`);
  writeFileSync(`${path}.ext`, extensions?.join("\n") ?? "");
  const signer = issuer ? `-CA ${issuer}.pem -CAkey ${issuer}.key -set_serial 7` : `-signkey ${path}.key`;
  run(
    `x509 -req -sha256 -days 2 -in ${path}.csr ${signer} -out ${path}.pem${extensions ? ` -extfile ${path}.ext` : ""}`,
  );
  return path;
}

describe("the host's private CA", () => {
  const start = () => InstantHost.start({ "tls.names": ["dev"] }, { hasOwnAuthority: true });

  test("a job trusts the CA for the host's own names and for nothing else", async () => {
    const host = await start();
    const authority = join(host.home, "tls/ca");
    const others = await sitesSignedBy(pairAt(authority), [
      "bank.example",
      "web.dev",
      "*.dev",
      "192.0.2.1",
      "2001:db8::1",
    ]);
    const byCommonName = openssl(host, "common-name", { subject: "/CN=*.shop.example", issuer: authority });
    const sites = [siteOf(host, "dev"), siteOf(host, "127.0.0.1"), ...others];
    sites.push(await serve("www.shop.example", pairAt(byCommonName)));

    for (const cli of [cliOf(await host.user("alice")), (...args) => host.cli(...args)])
      expect(await acceptedByJob(cli, sites)).toEqual(["dev", "127.0.0.1"]);
  });

  test("the user's own authorities are kept, and the whole CA that an older env left among them is not @slow", async () => {
    const host = await start();
    const alice = await host.user("alice");
    const company = openssl(host, "company", { subject: "/CN=Company", extensions: ["basicConstraints=CA:TRUE"] });
    const sites = [
      siteOf(host, "dev"),
      ...(await sitesSignedBy(pairAt(company), ["wiki.example"])),
      ...(await sitesSignedBy(pairAt(join(host.home, "tls/ca")), ["bank.example"])),
    ];
    const mixed = join(host.scratch, "mixed.pem");
    writeFileSync(mixed, read(host.caFile) + read(`${company}.pem`));
    const { NODE_EXTRA_CA_CERTS: ours } = (await cliOf(alice, { NODE_EXTRA_CA_CERTS: mixed })("env", "--json")).json;

    const accepted = (env) => acceptedByJob(cliOf(alice, env), sites);
    expect(await accepted({ NODE_EXTRA_CA_CERTS: host.caFile })).toEqual(["dev"]);
    expect(await accepted({ NODE_EXTRA_CA_CERTS: ours })).toEqual(["dev", "wiki.example"]);
    expect(await accepted({ NODE_EXTRA_CA_CERTS: mixed, SIMHOST_CA: mixed })).toEqual(["dev", "wiki.example"]);
  });

  test("the copy follows the host's names under one path, and outlasts an outage @slow", async () => {
    const host = await start();
    const cli = cliOf(await host.user("alice"));
    const { json: before } = await cli("env", "--json");
    await host.cli("stop");
    expect((await cli("env", "--json")).json).toEqual(before);

    await host.set({ "tls.names": ["mac.example"] });
    await host.start();
    expect((await cli("env", "--json")).json).toEqual(before);
    const sites = [siteOf(host, "mac.example"), ...(await sitesSignedBy(pairAt(join(host.home, "tls/ca")), ["dev"]))];
    expect((await launch("-e", [VISITOR, ...sites], { env: before }).finished).json).toEqual(["mac.example"]);

    // A job goes by the certificate that its acquire was shown.
    await host.cli("stop");
    await host.set({ "tls.names": ["mini.example"] });
    await host.start();
    expect(await acceptedByJob(cli, [siteOf(host, "mini.example")])).toEqual(["mini.example"]);
  });

  test("the console gives a fingerprint to compare, and no CA to trust @slow", async () => {
    const host = await InstantHost.start();
    const { stdout } = await host.cli("console");
    expect(stdout).toContain(new X509Certificate(read(join(host.home, "tls/server.pem"))).fingerprint256);
    expect(stdout).not.toContain(host.caFile);
  });
});

describe("an operator's certificate", () => {
  const NAMES = "subjectAltName=DNS:localhost,DNS:*.lab.example";
  const IS_CA = "basicConstraints=critical,CA:TRUE";

  async function hostWith(make) {
    const host = InstantHost.forTest({ hasOwnAuthority: true });
    const { server, root = server, settings } = make(host);
    await host.configure({ "tls.certFile": `${server}.pem`, "tls.keyFile": `${server}.key`, ...settings }).start();
    const others = await sitesSignedBy(pairAt(root), ["bank.example", "192.0.2.1"]);
    return { host, root, alice: await host.user("alice"), sites: [siteOf(host, "localhost"), ...others] };
  }

  test("a company's root is narrowed, unless the user trusts that root anyway @slow", async () => {
    const { host, root, alice, sites } = await hostWith((host) => {
      const root = openssl(host, "root", { subject: "/CN=Root", extensions: [IS_CA] });
      const middle = openssl(host, "middle", { subject: "/CN=Issuing", extensions: [IS_CA], issuer: root });
      const extensions = [NAMES, "authorityKeyIdentifier=issuer:always"];
      const server = openssl(host, "server", { subject: "/O=Lab/CN=localhost", extensions, issuer: middle });
      writeFileSync(`${server}.pem`, read(`${server}.pem`) + read(`${middle}.pem`));
      return { server, root, settings: { "tls.caFile": `${root}.pem` } };
    });
    expect(await acceptedByJob(cliOf(alice), sites)).toEqual(["localhost"]);
    expect(await acceptedByJob(cliOf(alice, { NODE_EXTRA_CA_CERTS: host.caFile }), sites)).toEqual(["localhost"]);

    const theirs = join(host.scratch, "theirs.pem");
    writeFileSync(theirs, read(`${root}.pem`));
    expect(await acceptedByJob(cliOf(alice, { NODE_EXTRA_CA_CERTS: theirs }), sites)).toHaveLength(3);
  });

  test.each([
    ["that is also a CA", [NAMES, IS_CA]],
    ["that is no CA", [NAMES, "basicConstraints=critical,CA:FALSE"]],
    ["with only a common name", undefined],
  ])("a self-signed one %s vouches for no other name", async (_kind, extensions) => {
    const { alice, sites } = await hostWith((host) => ({
      server: openssl(host, "server", { subject: "/CN=localhost", extensions }),
    }));
    const cli = cliOf(alice, { SIMHOST_URL: "", SIMHOST_TOKEN: "" });
    await succeeded(cli("login", alice.invitation));
    expect(await acceptedByJob(cli, sites)).toEqual(["localhost"]);
  });
});
