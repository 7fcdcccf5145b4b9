import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { CatalogReply, Outcome, Waiting } from "../../src/contract/api.ts";
import type { PlatformCatalog } from "../../src/contract/shape.ts";
import type { Status } from "../../src/contract/status.ts";
import { ApiError } from "../host/api.ts";
import { pause } from "../host/clock.ts";
import { DOUBLE_CLICK_MS, useAction } from "../host/use-action.ts";
import { useAnswer, useHost } from "../host/use-host.tsx";
import { PLATFORM_NAMES } from "../words.ts";
import { Failure, MissingPlatforms, Refusal, useFailedBoot } from "./refusals.tsx";

/** Each read has the host run its tools, so it is frequent only while there is no model to offer. */
const CATALOG_EVERY_MS = { usable: 300_000, empty: 3000 };

function modelsOf({ models }: PlatformCatalog): string[] {
  return models.filter(({ runtimeIds }) => runtimeIds.length > 0).map(({ name }) => name);
}

/** The platforms, but for those that work and have no slots. Undefined until the host has answered. */
function useCatalog({ capacity }: Status): PlatformCatalog[] | undefined {
  const [everyMs, setEveryMs] = useState(CATALOG_EVERY_MS.usable);
  const { value, refresh } = useAnswer<CatalogReply>("/v1/catalog", everyMs);
  const platforms = value?.platforms.filter(
    ({ platform, problem }) => problem || capacity.platforms[platform].running.limit > 0,
  );
  const isEmpty = platforms?.flatMap(modelsOf).length === 0;
  useEffect(() => setEveryMs(CATALOG_EVERY_MS[isEmpty ? "empty" : "usable"]), [isEmpty]);
  const reasons = Object.values(capacity.platforms).map(({ unavailable }) => unavailable?.reason);
  useEffect(refresh, [reasons.join()]);
  return platforms;
}

/** `onAsked` gets the lane of each request, once a double click can no longer land on what that brings into view. */
export function AcquireForm({ status, onAsked }: { status: Status; onAsked: (lane: string) => void }): JSX.Element {
  const { api, events } = useHost();
  const [catalog, asking, failedBoot] = [useCatalog(status), useAction(), useFailedBoot()];
  const [refusal, setRefusal] = useState<Waiting>();
  /** A request that got no answer is repeated under its key, so that it cannot take two devices. */
  const unanswered = useRef(new Map<string, string>());
  const { unavailable, platforms } = status.capacity;
  // A refusal is out of date once the host has more room.
  const room = Object.values(platforms).reduce((sum, { free = 0 }) => sum + free, 0);
  const lastRoom = useRef(room);
  useEffect(() => {
    if (room > lastRoom.current) setRefusal(undefined);
    lastRoom.current = room;
  }, [room]);

  const dismiss = (): void => {
    setRefusal(undefined);
    asking.dismiss();
    failedBoot.dismiss();
  };
  const ask = async (fields: FormData): Promise<void> => {
    dismiss();
    const request = {
      shape: JSON.parse(String(fields.get("shape"))),
      label: String(fields.get("label")).trim() || undefined,
    };
    const asked = JSON.stringify(request);
    const lastKey = unanswered.current.get(asked);
    // Once the page shows what became of that request, and no error, the user means a new one.
    const isSettled = !asking.problem && events.some(({ lease }) => lease?.lane === lastKey);
    const attemptKey = lastKey && !isSettled ? lastKey : `console-${crypto.randomUUID().slice(-12)}`;
    unanswered.current.delete(asked);
    // Without a lane, the key names one.
    void pause(DOUBLE_CLICK_MS).then(() => onAsked(attemptKey));
    try {
      const outcome = await api.call<Outcome>("POST", "/v1/leases", { ...request, attemptKey });
      if (outcome.outcome === "waiting") setRefusal(outcome);
    } catch (error) {
      if (!(error instanceof ApiError)) unanswered.current.set(asked, attemptKey);
      throw error;
    }
  };

  const usable = catalog?.filter((platform) => modelsOf(platform).length > 0) ?? [];
  const failure = asking.problem ?? failedBoot.text;
  return (
    <>
      <form
        class="acquire"
        onSubmit={(event): void => {
          event.preventDefault();
          const fields = new FormData(event.currentTarget);
          if (usable.length > 0) asking.run(() => ask(fields));
        }}
      >
        <select name="shape" aria-label="Model">
          {usable.length === 0 && <option value="">{catalog ? "No model is available" : "Loading the models…"}</option>}
          {usable.map((one) => (
            <optgroup key={one.platform} label={PLATFORM_NAMES[one.platform]}>
              {modelsOf(one).map((name) => (
                <option key={name} value={JSON.stringify({ platform: one.platform, deviceType: name })}>
                  {name} · {PLATFORM_NAMES[one.platform]}
                </option>
              ))}
            </optgroup>
          ))}
        </select>
        <input name="label" aria-label="Label" placeholder="What for? (optional)" maxLength={200} />
        <button class="primary" type="submit" aria-disabled={asking.isBusy || usable.length === 0}>
          {asking.isBusy ? "Acquiring…" : "Acquire"}
        </button>
      </form>
      {refusal && <Refusal refusal={refusal} onDismiss={dismiss} />}
      {failure && <Failure text={failure} onDismiss={dismiss} />}
      {catalog && (
        <MissingPlatforms
          missing={catalog.filter((platform) => !usable.includes(platform))}
          isAll={usable.length === 0}
          closure={status.maintenance ? undefined : unavailable?.message}
        />
      )}
    </>
  );
}
