import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { CatalogReply, Outcome } from "../src/contract/api.ts";
import { type Api, explain } from "./api.ts";
import { PLATFORM_NAMES } from "./words.ts";

export function AcquireForm({ api, onChange }: { api: Api; onChange: () => void }): JSX.Element {
  const [catalog, setCatalog] = useState<CatalogReply["platforms"]>([]);
  const [{ isAsking, refusal }, setState] = useState<{ isAsking?: boolean; refusal?: string }>({});
  useEffect(() => {
    api.call<CatalogReply>("GET", "/v1/catalog").then(
      ({ platforms }) => setCatalog(platforms),
      (error: unknown) => setState({ refusal: explain(error) }),
    );
  }, [api]);

  const submit = async (event: SubmitEvent & { currentTarget: HTMLFormElement }): Promise<void> => {
    event.preventDefault();
    if (isAsking) return;
    const fields = new FormData(event.currentTarget);
    const request = {
      shape: JSON.parse(String(fields.get("shape"))),
      label: String(fields.get("label")).trim() || undefined,
    };
    setState({ isAsking: true });
    const refused = await api
      .call<Outcome>("POST", "/v1/leases", request)
      .then(
        (outcome) => (outcome.outcome === "waiting" ? outcome.hint.replace(/ with `--wait SECONDS`/, "") : undefined),
        explain,
      );
    setState({ refusal: refused });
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
