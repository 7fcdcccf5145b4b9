import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { chmodSync, cpSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, expect } from "vitest";
import { BASE_ENV, clearScratch, launch, ROOT, SIMHOST, scratchDir, succeeded } from "../support/commands.ts";

/** Each folder here is a release, as `npm run record-release` recorded it. */
export const RELEASES = readdirSync(import.meta.dirname, { withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .map(({ name }) => name)
  .sort((one, other) => one.localeCompare(other, "en", { numeric: true }))
  .map((version, index, all) => {
    // The quick suite has the oldest and the newest, so that it does not grow with each release.
    const title = index === 0 || index === all.length - 1 ? version : `${version} @slow`;
    const dir = join(import.meta.dirname, version);
    const read = (name) => JSON.parse(readFileSync(join(dir, name), "utf8"));
    const home = join(dir, "gateway-home");
    const gateway = existsSync(home) && { title, home, answers: read("gateway-answers.json"), isGateway: true };
    return { title, home: join(dir, "home"), answers: read("answers.json"), names: read("names.json"), gateway };
  });

/** A later release may reword its sentences and add fields. It may not change the facts. */
export const factsOf = (answer) =>
  JSON.parse(JSON.stringify(answer, (key, value) => (["message", "hint"].includes(key) ? undefined : value)));

/** Today's host, or today's gateway, on a copy of a release's home, for all tests of a suite. */
export function hostOn({ home: recorded, answers, isGateway }) {
  const authority = new X509Certificate(answers.caCertificate ?? readFileSync(join(recorded, "tls/ca.pem")));
  const firstWords = isGateway ? ["gateway"] : [];
  let [scratch, url] = [];
  const host = {
    env: {},
    cli: (...args) => succeeded(launch(SIMHOST, [...firstWords, ...args], { env: host.env, cwd: scratch }).finished),
    json: async (...args) => (await host.cli(...args, "--json")).json,

    /** The reply, as soon as its headers have come. */
    async open(method, path, { token = answers.tokens.live, body } = {}) {
      const headers = { authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }) };
      // OpenSSL reads the real clock, by which the recorded certificates will expire. So trust is checked here instead.
      const outgoing = request(url + path, { method, headers, rejectUnauthorized: false, agent: false });
      const [response] = await once(outgoing.end(body && JSON.stringify(body)), "response");
      const certificate = response.socket.getPeerX509Certificate();
      expect(certificate.verify(authority.publicKey), "the CA that users pinned signed the certificate").toBe(true);
      return response;
    },

    async http(method, path, options) {
      const response = await host.open(method, path, options);
      const bytes = await buffer(response);
      const isJson = response.headers["content-type"]?.includes("json");
      return { status: response.statusCode, body: isJson ? JSON.parse(bytes) : bytes };
    },
  };

  beforeAll(async () => {
    scratch = scratchDir();
    const home = join(scratch, "home");
    cpSync(recorded, home, { recursive: true });
    // Git does not keep the modes.
    chmodSync(home, 0o700);
    for (const entry of readdirSync(home, { recursive: true, withFileTypes: true }))
      chmodSync(join(entry.parentPath, entry.name), entry.isDirectory() ? 0o700 : 0o600);
    // The host prunes history by age, so it is always started a minute after the recording.
    host.env = {
      SIMHOST_HOME: home,
      NODE_OPTIONS: `${BASE_ENV.NODE_OPTIONS} --import=${pathToFileURL(join(ROOT, "test/support/shifted-clock.js"))}`,
      TEST_CLOCK_SHIFT_MS: String(Date.parse(answers.recordedAt) + 60_000 - Date.now()),
    };
    ({ url } = await host.json("start", "--detach", "--listen", "127.0.0.1:0"));
  });
  afterAll(() => host.cli("stop", ...(isGateway ? [] : ["--release"])).finally(() => clearScratch(scratch)));
  return host;
}
