/** The upload's baseline, in a process of its own: one HTTPS stream to disk, hashed on the way. */
import { createHash } from "node:crypto";
import { createWriteStream, readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream/promises";

const [certificate = "", destination = ""] = process.argv.slice(2);
const tls = { cert: readFileSync(`${certificate}.pem`), key: readFileSync(`${certificate}.key`) };
const server = createServer(tls, async (request, response) => {
  const hash = createHash("sha256");
  await pipeline(
    request.on("data", (chunk) => hash.update(chunk)),
    createWriteStream(destination, { highWaterMark: 2 ** 20 }),
  );
  response.end(hash.digest("hex"));
});
server.listen(0, "127.0.0.1", () => console.log((server.address() as AddressInfo).port));
