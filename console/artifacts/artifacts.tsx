import type { JSX } from "preact";
import { useEffect, useId, useRef, useState } from "preact/hooks";
import type { Artifact, ArtifactList } from "../../src/contract/artifacts.ts";
import { useAnswer, useHost } from "../host/use-host.tsx";
import { Problem } from "../parts/prose.tsx";
import { type Filter, Filters, NO_FILTER, queryOf } from "./filters.tsx";
import { Tile } from "./tile.tsx";
import { Viewer } from "./viewer.tsx";

const PAGE = 12;
/** A new artifact has no event. */
const EVERY_MS = 3000;

/** The team's artifacts, newest first, a page at a time. With `leaseId`, only that lease's, and no filters. */
export function Artifacts({ leaseId }: { leaseId?: string }): JSX.Element {
  const [filter, setFilter] = useState(NO_FILTER);
  /** The `before` of each page after the first, up to the one that is shown. */
  const [cursors, setCursors] = useState<string[]>([]);
  const [opened, setOpened] = useState<Artifact>();
  const [headingId, list, isTurning] = [useId(), useRef<HTMLUListElement>(null), useRef(false)];

  const chosen = leaseId ? { leaseId } : { ...queryOf(filter), choices: "true" };
  const asked = Object.entries({ ...chosen, limit: String(PAGE), before: cursors.at(-1) ?? "" });
  const path = `/v1/artifacts?${new URLSearchParams(asked.filter(([, value]) => value))}`;
  const { value: page, key, problem } = useAnswer<ArtifactList>(path, EVERY_MS);
  const { isLive } = useHost();
  const [artifacts, isLoading] = [page?.artifacts.toReversed() ?? [], key !== path];
  const isFiltered = Object.values(queryOf(filter)).some(Boolean);

  useEffect(() => {
    if (isTurning.current) list.current?.querySelector("button")?.focus();
    isTurning.current = false;
  }, [key]);
  const turnTo = (next: string[]): void => {
    if (isLoading) return;
    isTurning.current = true;
    setCursors(next);
  };
  const refilter = (next: Filter): void => {
    setFilter(next);
    setCursors([]);
  };

  return (
    <section aria-labelledby={headingId} tabIndex={-1}>
      <div class="heading">
        <h2 id={headingId}>Artifacts</h2>
      </div>
      {page?.choices && (isFiltered || page.choices.types.length > 0) && (
        <Filters filter={filter} choices={page.choices} onChange={refilter} />
      )}
      <Problem text={isLive ? problem : undefined} />
      {page?.artifacts.length === 0 && (
        <p class="panel empty" role="status">
          {isFiltered || cursors.length > 0
            ? "No artifact matches."
            : "Screenshots, recordings and the logs of failed commands appear here."}
        </p>
      )}
      <ul ref={list} class="artifacts" aria-busy={isLoading}>
        {artifacts.map((artifact) => (
          <Tile key={artifact.id} artifact={artifact} showsLease={!leaseId} onOpen={(): void => setOpened(artifact)} />
        ))}
      </ul>
      {(cursors.length > 0 || page?.next) && (
        <nav class="pager" aria-label="Pages of artifacts">
          {cursors.length > 0 && (
            <button type="button" onClick={(): void => turnTo(cursors.slice(0, -1))}>
              Show newer ones
            </button>
          )}
          <span class="quiet">Page {cursors.length + 1}</span>
          {page?.next && (
            <button type="button" onClick={(): void => turnTo([...cursors, page.next ?? ""])}>
              Show older ones
            </button>
          )}
        </nav>
      )}
      {opened && <Viewer artifact={opened} among={artifacts} onShow={setOpened} />}
    </section>
  );
}
