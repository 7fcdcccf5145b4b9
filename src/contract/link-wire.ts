/** How a host reaches its gateway, and how calls travel inside the link. Releases side by side read all of this. */

import * as z from "zod";
import { SimhostError } from "./errors.ts";
import { tryParseJson } from "./parse.ts";

/** Each takes a host's invitation or credential as its bearer token, and never a user's token. */
export const FLEET_ROUTES = { join: "/v1/fleet/join", link: "/v1/fleet/link", leave: "/v1/fleet/leave" } as const;

const word = z.string().min(1).max(100);

/** The host makes its own credential, so that it can repeat a join whose answer was lost. */
export const joinRequestSchema = z.object({ credentialHash: z.string().regex(/^[\da-f]{64}$/), release: word });
export type JoinRequest = z.infer<typeof joinRequestSchema>;

export const joinedSchema = z.object({ hostId: word, name: word });
export type Joined = z.infer<typeof joinedSchema>;

export const helloSchema = z.object({
  hostId: word,
  release: word,
  versions: z.object({ min: z.number(), max: z.number() }),
  /** The same for both front ends of an update, and another for a copy of the home. */
  origin: word.optional(),
  /** The replicas to which the host has a link already. Those refuse with `already_linked`. */
  linkedTo: z.array(word).max(200),
});
export type Hello = z.infer<typeof helloSchema>;

export const welcomeSchema = z.object({ replicaId: word, version: z.number() });

export const LINK_HEADERS = {
  /** On the WebSocket's handshake: the hello, and the welcome in reply. */
  greeting: "x-simhost-link",
  principal: "x-simhost-principal",
  /** The input of `openStream`. */
  stream: "x-simhost-stream",
  webSocketKey: "x-simhost-key",
  /** On a reply whose body is a problem: `unanswered` if the request may have been carried out, or else `refused`. */
  failure: "x-simhost-failure",
} as const;

/** What the path of a request inside the link begins with. A method's name, or a stock route, follows. */
export const LINK_PATHS = { call: "/call/", stock: "/stock/", stream: "/stream" } as const;

/** The WebSocket's close code for a host that is no longer in the fleet. */
export const REMOVED_CLOSE_CODE = 4001;

/** A host pings this often. Either side drops a link that has been silent for three times as long. */
export const LINK_PING_MS = 5000;

export function hostRemoved(): SimhostError {
  const hint = "To bring it back, run `simhost gateway hosts invite NAME` on the gateway's machine.";
  return new SimhostError("host_removed", "This host was removed from the fleet.", hint);
}

export function toHeader(value: unknown): string {
  return Buffer.from(JSON.stringify(value)).toString("base64url");
}

export function fromHeader(header: unknown): unknown {
  return tryParseJson(Buffer.from(String(header), "base64url").toString());
}
