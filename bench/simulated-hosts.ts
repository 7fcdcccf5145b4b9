/** `simulated-hosts.ts GATEWAY_HOME COUNT` joins so many hosts to that gateway, each on a real link, and prints the count. */
import { readFileSync } from "node:fs";
import { FLEET_ROUTES, joinedSchema } from "../src/contract/link-wire.ts";
import { decodeInvitation, newToken } from "../src/contract/tokens.ts";
import { connectGateway } from "../src/home/gateway-home.ts";
import { Home } from "../src/home/paths.ts";
import { readManifest } from "../src/home/release.ts";
import { post } from "../src/link/dial.ts";
import { Uplinks } from "../src/link/uplinks.ts";
import { sha256 } from "../src/system/ids.ts";
import { inParallel } from "./figures.ts";
import { SimulatedHost } from "./simulated-host.ts";

const [root = "", count] = process.argv.slice(2);
const owner = connectGateway(new Home(root));
const { url, caFile } = await owner.call("endpoint", {});
const [gateway, release] = [{ url, ca: readFileSync(caFile, "utf8") }, readManifest().version];

await inParallel(Number(count), async (number) => {
  const { token } = decodeInvitation((await owner.call("inviteHost", { name: `host-${number}` })).invitation);
  const [credential, host] = [newToken(), new SimulatedHost()];
  const joined = await post(gateway, FLEET_ROUTES.join, token, { credentialHash: sha256(credential), release });
  const { hostId } = joinedSchema.parse(joined);
  const uplinks = new Uplinks({
    gateway,
    hostId,
    credential,
    release,
    serve: () => host.serve(),
    onError: console.error,
  });
  uplinks.start();
  if (!(await uplinks.untilLinked(60_000))) throw new Error(`No link: ${uplinks.problem?.message}`);
});
owner.close();
console.log(count);
