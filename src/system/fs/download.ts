import { randomUUID } from "node:crypto";
import { open, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";

/** Leaves nothing under `path` unless `content` has ended without an error. Until then, a draft lies beside it. */
export async function saveDownload(path: string, content: AsyncGenerator<Buffer>, draftEnding = "part"): Promise<void> {
  // Two downloads may have one name, and a name may be too long to add to.
  const draft = join(dirname(path), `${randomUUID()}.${draftEnding}`);
  const file = await open(draft, "wx");
  try {
    await pipeline(content, file.createWriteStream());
    await rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
}
