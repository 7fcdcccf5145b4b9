import { once } from "node:events";
import { createServer } from "node:net";
import { freePort } from "../../src/drivers/android/ports.ts";

/** As a setting `listen`, it has the system choose. */
export const ANY_PORT = "127.0.0.1:0";

/** The system never chooses one of these for a program that asks for any port, and no stand-in emulator has one. */
const [FIRST, LAST] = [10_000, 14_999];
const BLOCK = 50;

/** A block of ports belongs to the process that listens on its first one. */
async function claims(block) {
  const guard = createServer((socket) => socket.destroy()).unref();
  return once(guard.listen(block, "127.0.0.1"), "listening").then(
    () => true,
    () => false,
  );
}

async function* ownPorts() {
  for (let block = FIRST; block < LAST; block += BLOCK) {
    if (!(await claims(block))) continue;
    for (let port = block + 1; port < block + BLOCK; port++) if (await freePort(port)) yield port;
  }
}

const ports = ownPorts();

/** A port that no other test can take while nothing listens on it, as before a start or during a restart. */
export async function ownPort() {
  const { value, done } = await ports.next();
  if (done) throw new Error(`Every port from ${FIRST} to ${LAST} is taken.`);
  return value;
}
