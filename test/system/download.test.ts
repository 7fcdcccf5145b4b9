import dns from "node:dns/promises";
import { once } from "node:events";
import { createServer } from "node:http";
import { syncBuiltinESMExports } from "node:module";
import { text } from "node:stream/consumers";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { reachesHost } from "../../src/system/net/address-rule.ts";
import { download } from "../../src/system/net/download.ts";
import { startProxy } from "../support/proxy.ts";

/** Only this resolver knows the tests' names, so a connection that asked the system again would fail. */
const lookup = vi.spyOn(dns, "lookup");
const NAMES = { "site.invalid": ["127.0.0.1"], "other.invalid": ["127.0.0.1"], "both.invalid": ["127.0.0.1", "::1"] };
lookup.mockImplementation(async (name) =>
  (NAMES[name] ?? [name]).map((address) => ({ address, family: address.includes(":") ? 6 : 4 })),
);
// Test files share their modules, so `vi.mock` would miss one that an earlier file has loaded.
syncBuiltinESMExports();
afterAll(() => {
  lookup.mockRestore();
  syncBuiltinESMExports();
});

const requests = [];
const server = createServer(({ url, headers }, response) => {
  requests.push(headers);
  const location = url === "/loop" ? url : new URL(url, "http://site").searchParams.get("to");
  if (location) response.writeHead(302, { location }).end();
  else if (url === "/cut") response.writeHead(200, { "content-length": 9 }).write("app", () => response.destroy());
  else response.end("app");
});
await once(server.listen(0, "127.0.0.1"), "listening");
afterAll(() => server.close().closeAllConnections());
const at = (name, path = "/") => `http://${name}:${server.address().port}${path}`;
const via = (name, target) => at(name, `/?to=${encodeURIComponent(target)}`);

async function fetchText(url, isDenied = (address) => address !== "127.0.0.1") {
  requests.length = 0;
  const source = { url: new URL(url), headers: { authorization: "hush", host: "elsewhere" } };
  using file = await download(source, isDenied, AbortSignal.timeout(20_000));
  return await text(file.body);
}

test("a download connects to the address that was judged, and asks for a name only once", async () => {
  lookup.mockClear();
  expect([await fetchText(at("site.invalid")), lookup.mock.calls.length]).toEqual(["app", 1]);
  expect(requests[0].host).toContain("site.invalid");
});

test("a denied address is never dialled: by a number, by one of a name's addresses, or through a redirect", async () => {
  for (const name of ["127.0.0.1", "2130706433", "[::ffff:127.0.0.1]", "site.invalid"]) {
    await expect(fetchText(at(name), reachesHost)).rejects.toMatchObject({ reason: "forbidden" });
    expect(requests).toEqual([]);
  }
  await expect(fetchText(via("site.invalid", at("both.invalid")))).rejects.toMatchObject({ reason: "forbidden" });
  expect(requests).toHaveLength(1);
});

test("headers follow a redirect within their origin, and never after it has been left", async () => {
  await fetchText(via("site.invalid", via("site.invalid", via("other.invalid", at("site.invalid")))));
  expect(requests.map(({ authorization }) => authorization)).toEqual(["hush", "hush", undefined, undefined]);
});

test.each([
  ["/loop", "more than 5 times"],
  ["/?to=file:///hush", "http:// or https://"],
  ["/cut", "connection failed"],
])("a download of %s fails with its cause, and names only the host", async (path, cause) => {
  const { reason, message } = await fetchText(at("site.invalid", path)).catch((error) => error);
  expect([reason, message]).toEqual(["download_failed", expect.stringContaining(cause)]);
  expect(message).not.toMatch(/hush|\/loop|\/cut/);
});

test("a download goes through the proxy, which may resolve the name, and a denied address is still refused", async () => {
  const proxy = await startProxy();
  vi.stubEnv("HTTP_PROXY", proxy.url);
  onTestFinished(() => void vi.unstubAllEnvs());
  lookup.mockRejectedValueOnce(new Error("ENOTFOUND"));
  expect([await fetchText(at("outside.invalid")), requests[0].authorization]).toEqual(["app", "hush"]);
  await expect(fetchText(at("both.invalid"))).rejects.toMatchObject({ reason: "forbidden" });
  expect(proxy.asked).toEqual([new URL(at("outside.invalid")).host]);

  proxy.refuseWith = 407;
  const message = expect.stringContaining(`proxy http://${proxy.address} (from HTTP_PROXY) refused`);
  await expect(fetchText(at("site.invalid"))).rejects.toMatchObject({ reason: "download_failed", message });
});
