import type { Artifact } from "../../src/contract/artifacts.ts";

const MAX_PREVIEW_BYTES = 64 * 2 ** 20;
const VIDEOS = ["screen-recording", "screen-recording-chunk"];
const PICTURES = ["screenshot", "screenshot-diff", "screen-recording-contact-sheet", "evidence-screen"];

export const MEDIA_TYPES = { picture: "image/png", video: "video/mp4", text: "text/plain" };

/** A file is shown only as a picture, a video or plain text, whatever its name says. */
export function mediumOf({ type }: Artifact): keyof typeof MEDIA_TYPES {
  return VIDEOS.includes(type) ? "video" : PICTURES.includes(type) ? "picture" : "text";
}

/** Undefined for a file that is too large to show. */
export function previewPath({ id, sizeBytes }: Artifact): string | undefined {
  return sizeBytes <= MAX_PREVIEW_BYTES ? `/artifacts/${id}?preview` : undefined;
}
