/** The flags that connect the tools and servers of the user's machine to a device. */

import { type Command, InvalidArgumentError } from "commander";
import { reversedPortSchema } from "../../contract/streams.ts";
import { wholeNumber } from "./values.ts";

/** Several ports may be written with commas, too. */
function addPorts(text: string, earlier: string[] = []): string[] {
  const ports = text.split(",");
  if (ports.every((one) => reversedPortSchema.safeParse(one).success)) return [...earlier, ...ports];
  throw new InvalidArgumentError("Give PORT or PORT:LOCAL_PORT, such as 3000 or 3000:5173.");
}

export function withReverseOption(command: Command): Command {
  const help = "make the device's localhost:PORT reach this machine; repeat it for more ports";
  return command.option("--reverse <port[:local_port]>", help, addPorts);
}

export function withToolOptions(command: Command): Command {
  return withReverseOption(command).option(
    "--cdp-port <port>",
    "web only: serve the browser's debugging address on this port, for chromedriver",
    wholeNumber(1, 65_535),
  );
}
