import type { JSX } from "preact";
import type { Lease } from "../../src/contract/api.ts";
import type { Problem } from "../../src/contract/errors.ts";
import { isSeatSimulator } from "../../src/contract/lease-kind.ts";
import { describeProblem } from "../host/api.ts";
import { Prose } from "../parts/prose.tsx";
import type { Live } from "./use-live.ts";

export type Obstacle = { title: string; text?: string; isPassing?: boolean };

/** Up to its reason, the message only says that the lease has ended, which the page does already. */
function causeIn({ reason, message }: Problem): string {
  const cause = message.split(`(${reason}): `).slice(1).join(`(${reason}): `) || message;
  return cause.charAt(0).toUpperCase() + cause.slice(1);
}

/** Why the picture is missing or out of date, if it is. */
export function obstacleOf({ ended, seat, state }: Lease, live: Live): Obstacle | undefined {
  const { isOpen, refusal, isFinal, picture, ratio, hello } = live;
  if (ended) return { title: "This lease has ended", text: causeIn(ended) };
  if (isSeatSimulator({ seat }))
    return { title: "No live view", text: "A seat's simulator is shown only on the host's own screen." };
  if (state === "booting") return { title: "Booting…", isPassing: true };
  if (refusal) return { title: "No live view", text: refusal, isPassing: !isFinal };
  if (!isOpen) return { title: hello ? "Reconnecting…" : "Connecting…", isPassing: true };
  if (picture?.problem) return { title: "No picture", text: describeProblem(picture.problem) };
  return ratio === undefined ? { title: "Connecting…", isPassing: true } : undefined;
}

export function Curtain({ title, text, isPassing }: Obstacle): JSX.Element {
  return (
    <div class="cover curtain" role="status">
      {isPassing && <i class="spinner" />}
      <strong>{title}</strong>
      {text && (
        <p>
          <Prose text={text} />
        </p>
      )}
    </div>
  );
}
