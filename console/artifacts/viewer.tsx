import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { kindName } from "../../src/contract/artifact-kinds.ts";
import type { Artifact } from "../../src/contract/artifacts.ts";
import { formatBytes } from "../../src/contract/text.ts";
import { useAction } from "../host/use-action.ts";
import { saveFile, useFileUrl } from "../host/use-file.ts";
import { useHost } from "../host/use-host.tsx";
import { usePolled } from "../host/use-polled.ts";
import { Dialog } from "../parts/dialog.tsx";
import { Problem } from "../parts/prose.tsx";
import { dayAndClock, systemOf } from "../words.ts";
import { MEDIA_TYPES, mediumOf, previewPath } from "./media.ts";
import { Readable } from "./readable.tsx";

const TEXT_BYTES = 2 ** 20;
const CANNOT_SHOW = "This file cannot be shown here. Download it to open it.";

function Note({ text = "Loading…" }: { text?: string }): JSX.Element {
  return <p class="quiet note">{text}</p>;
}

function Media({
  path,
  fileName,
  medium,
}: {
  path: string;
  fileName: string;
  medium: "picture" | "video";
}): JSX.Element {
  const { url, problem } = useFileUrl(path, MEDIA_TYPES[medium]);
  const [isBroken, setIsBroken] = useState(false);
  if (!url || isBroken) return <Note text={isBroken ? CANNOT_SHOW : problem} />;
  const shared = { src: url, onError: (): void => setIsBroken(true) };
  return medium === "video" ? <video {...shared} controls muted /> : <img {...shared} alt={`${fileName}, large`} />;
}

function Text({ path, isCut }: { path: string; isCut: boolean }): JSX.Element {
  const { api } = useHost();
  const read = async (signal: AbortSignal): Promise<string> =>
    (await api.blob(path, MEDIA_TYPES.text, signal)).slice(0, TEXT_BYTES).text();
  const { value, problem } = usePolled({ key: path, read });
  if (value === undefined) return <Note text={problem} />;
  if (value.includes("\0")) return <Note text={CANNOT_SHOW} />;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it.
    <section class="text" aria-label="Contents" tabIndex={0}>
      <Readable text={value} />
      {isCut && <Note text={`This is the first ${formatBytes(TEXT_BYTES)}. Download the file for the rest.`} />}
    </section>
  );
}

function Contents({ artifact }: { artifact: Artifact }): JSX.Element {
  const [path, medium] = [previewPath(artifact), mediumOf(artifact)];
  if (!path) return <Note text="This file is too large to show here. Download it to open it." />;
  if (medium === "text") return <Text path={path} isCut={artifact.sizeBytes > TEXT_BYTES} />;
  return <Media path={path} fileName={artifact.fileName} medium={medium} />;
}

function factsOf(artifact: Artifact): [string, string | undefined][] {
  const { id, type, sizeBytes, ownerUserId, shape, leaseId, label, createdAt, expiresAt, pinned } = artifact;
  return [
    ["Kind", `${kindName(type)}, ${formatBytes(sizeBytes)}`],
    ["User", ownerUserId],
    ["Device", shape && `${shape.deviceType}, ${systemOf(shape)}`],
    ["Label", label],
    ["Made", dayAndClock(createdAt)],
    ["Kept until", pinned ? "It is unpinned" : dayAndClock(expiresAt)],
    ["Lease", leaseId],
    ["Artifact", id],
  ];
}

/** `onShow` gets the artifact to show next, or nothing when the viewer closes. */
type Props = { artifact: Artifact; among: Artifact[]; onShow: (artifact: Artifact | undefined) => void };

export function Viewer({ artifact, among, onShow }: Props): JSX.Element {
  const { api } = useHost();
  const download = useAction();
  const place = among.findIndex(({ id }) => id === artifact.id);
  const [newer, older] = place < 0 ? [] : [among[place - 1], among[place + 1]];
  const close = (): void => onShow(undefined);
  const step = (to: Artifact | undefined): void => to && onShow(to);
  const onKeyDown = ({ key, target }: KeyboardEvent): void => {
    if (!(target instanceof HTMLVideoElement)) step({ ArrowLeft: newer, ArrowRight: older }[key]);
  };
  const save = async (): Promise<void> =>
    saveFile(await api.blob(`/artifacts/${artifact.id}`, "application/octet-stream"), artifact.fileName);
  return (
    <Dialog title={artifact.fileName} class="viewer" onClose={close} onKeyDown={onKeyDown}>
      <button type="button" class="icon" aria-label="Close" onClick={close}>
        ×
      </button>
      <div class="stage">
        <Contents key={artifact.id} artifact={artifact} />
      </div>
      <div class="side">
        <div class="actions">
          <button
            type="button"
            class="primary"
            aria-disabled={download.isBusy}
            onClick={(): void => download.run(save)}
          >
            Download
          </button>
          <button type="button" aria-disabled={!newer} onClick={(): void => step(newer)}>
            Newer
          </button>
          <button type="button" aria-disabled={!older} onClick={(): void => step(older)}>
            Older
          </button>
        </div>
        <Problem text={download.problem} />
        <dl class="fields">
          {factsOf(artifact).map(
            ([name, value]) =>
              value && (
                <div key={name}>
                  <dt>{name}</dt>
                  <dd>{value}</dd>
                </div>
              ),
          )}
        </dl>
      </div>
    </Dialog>
  );
}
