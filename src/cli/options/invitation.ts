import { createInterface } from "node:readline/promises";
import { decodeInvitation, type Invitation } from "../../contract/tokens.ts";
import { readBody } from "../../system/net/http.ts";

async function askForInvitation(): Promise<string> {
  if (!process.stdin.isTTY) return readBody(process.stdin, 2 ** 16);
  using prompt = createInterface({ input: process.stdin, output: process.stderr });
  return await prompt.question("Paste the invitation: ");
}

/** From the argument, or else from stdin or a prompt. `madeBy` is the command that prints such an invitation. */
export async function invitationFrom(pasted: string | undefined, madeBy: string): Promise<Invitation> {
  return decodeInvitation(pasted && pasted !== "-" ? pasted : await askForInvitation(), madeBy);
}
