import type { JSX } from "preact";
import { kindName } from "../../src/contract/artifact-kinds.ts";
import type { Artifact } from "../../src/contract/artifacts.ts";
import { useFileUrl } from "../host/use-file.ts";
import { dayAndClock } from "../words.ts";
import { MEDIA_TYPES, mediumOf, previewPath } from "./media.ts";

const ICONS = {
  picture: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  video: "M4 5h16v14H4zM10 9v6l5-3z",
  text: "M6 3h8l4 4v14H6zM14 3v4h4M9 12h6M9 16h6",
};

type Props = { artifact: Artifact; showsLease: boolean; onOpen: () => void };

export function Tile({ artifact, showsLease, onOpen }: Props): JSX.Element {
  const { type, fileName, ownerUserId, leaseId, shape, label, createdAt, pinned } = artifact;
  const medium = mediumOf(artifact);
  const { url } = useFileUrl(medium === "picture" ? previewPath(artifact) : undefined, MEDIA_TYPES.picture);
  return (
    <li class="panel artifact">
      <div class="screen">
        {url ? (
          <img src={url} alt={`The screenshot ${fileName}`} />
        ) : (
          <svg viewBox="0 0 24 24" aria-hidden="true">
            <path d={ICONS[medium]} />
          </svg>
        )}
      </div>
      <div class="facts">
        <button type="button" class="name" aria-haspopup="dialog" onClick={onOpen}>
          {fileName}
        </button>
        <p class="quiet">
          {kindName(type)} · <time dateTime={createdAt}>{dayAndClock(createdAt)}</time>
          {pinned && " · pinned"}
        </p>
        {showsLease && (
          <>
            <p>{[ownerUserId, shape?.deviceType, label].filter(Boolean).join(" · ")}</p>
            <code class="id">{leaseId}</code>
          </>
        )}
      </div>
    </li>
  );
}
