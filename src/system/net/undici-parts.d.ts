// undici's main module does not load on Node 20, which the SDK supports. These parts of the pinned version do.
// They are also a quarter of its size, which the daemon and the front end keep in memory.

declare module "undici/lib/dispatcher/agent.js" {
  export { Agent as default } from "undici";
}

declare module "undici/lib/dispatcher/pool.js" {
  export { Pool as default } from "undici";
}

declare module "undici/lib/dispatcher/client.js" {
  export { Client as default } from "undici";
}

declare module "undici/lib/api/api-connect.js" {
  import type { Client, Dispatcher } from "undici";

  export default function connect(
    this: Client,
    options: Omit<Dispatcher.ConnectOptions, "origin">,
  ): Promise<Dispatcher.ConnectData>;
}
