import type { Principal } from "../../contract/api.ts";
import type { KeyedAttempt } from "../../contract/attempt-keys.ts";
import type { DaemonProtocol } from "../../contract/daemon-protocol.ts";
import type { Input } from "../../contract/protocol.ts";
import type { ShapeRequest } from "../../contract/shape.ts";
import { memberLaneOf } from "../../contract/turns.ts";

export type Terms = Omit<Input<DaemonProtocol, "acquire">["request"], "shape">;
export type Shapes = [first: ShapeRequest, ...others: ShapeRequest[]];

/** A request for one device or for a group. */
export type Asked = {
  principal: Principal;
  terms: Terms;
  shapes: Shapes;
  isGroup: boolean;
  attempt: KeyedAttempt | undefined;
  /** The lane of a request that names none, unless its key or its ticket leads to one. */
  lane: string;
};

/** The request's own lane comes first. */
export function lanesOf({ lane, shapes, isGroup }: Pick<Asked, "lane" | "isGroup"> & { shapes: unknown[] }): string[] {
  return isGroup ? [lane, ...shapes.map((_, index) => memberLaneOf(lane, index))] : [lane];
}

export function laneKeyOf({ userId, lane }: { userId: string; lane: string }): string {
  return `${userId}/${lane}`;
}

/** Whoever decides about a user's lanes, keys or waits holds it. It comes before every other lock. */
export function userLock(userId: string): string {
  return `user ${userId}`;
}
