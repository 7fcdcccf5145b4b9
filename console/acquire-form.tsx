import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { CatalogReply, Outcome } from "../src/contract/api.ts";
import { type Api, ApiError, explain } from "./api.ts";
import { PLATFORM_NAMES } from "./words.ts";

const RETRY_MS = 2000;

export function AcquireForm({ api, onChange }: { api: Api; onChange: () => void }): JSX.Element {
  const [catalog, setCatalog] = useState<CatalogReply["platforms"]>([]);
  const [{ isAsking, refusal }, setState] = useState<{ isAsking?: boolean; refusal?: string }>({});
  /** A request that got no answer is repeated under its key, so that it cannot take two devices. */
  const unanswered = useRef(new Map<string, string>());
  useEffect(() => {
    if (catalog.length > 0) return;
    const read = (): void =>
      void api.call<CatalogReply>("GET", "/v1/catalog").then(
        ({ platforms }) => setCatalog(platforms),
        () => undefined,
      );
    const timer = setInterval(read, RETRY_MS);
    read();
    return (): void => clearInterval(timer);
  }, [api, catalog.length]);

  const submit = async (event: SubmitEvent & { currentTarget: HTMLFormElement }): Promise<void> => {
    event.preventDefault();
    if (isAsking) return;
    const fields = new FormData(event.currentTarget);
    const request = {
      shape: JSON.parse(String(fields.get("shape"))),
      label: String(fields.get("label")).trim() || undefined,
    };
    setState({ isAsking: true });
    const asked = JSON.stringify(request);
    const attemptKey = unanswered.current.get(asked) ?? crypto.randomUUID();
    unanswered.current.delete(asked);
    try {
      const outcome = await api.call<Outcome>("POST", "/v1/leases", { ...request, attemptKey });
      setState(outcome.outcome === "waiting" ? { refusal: outcome.hint.replace(/ with `--wait SECONDS`/, "") } : {});
    } catch (error) {
      if (!(error instanceof ApiError)) unanswered.current.set(asked, attemptKey);
      setState({ refusal: explain(error) });
    }
    onChange();
  };

  const groups = catalog
    .map(({ platform, models }) => ({ platform, usable: models.filter(({ runtimeIds }) => runtimeIds.length > 0) }))
    .filter(({ usable }) => usable.length > 0);
  return (
    <>
      <form class="acquire" onSubmit={submit}>
        <select name="shape" aria-label="Model" required>
          {groups.map(({ platform, usable }) => (
            <optgroup key={platform} label={PLATFORM_NAMES[platform]}>
              {usable.map(({ name }) => (
                <option key={name} value={JSON.stringify({ platform, deviceType: name })}>
                  {name} · {PLATFORM_NAMES[platform]}
                </option>
              ))}
            </optgroup>
          ))}
        </select>
        <input name="label" aria-label="Label" placeholder="What for? (optional)" maxLength={200} />
        <button class="primary" type="submit" aria-disabled={isAsking}>
          {isAsking ? "Booting…" : "Acquire"}
        </button>
      </form>
      {refusal && (
        <p class="banner warn" role="alert">
          {refusal}
        </p>
      )}
    </>
  );
}
