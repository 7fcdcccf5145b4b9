import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { saveDownload } from "../../src/system/fs/download.ts";

function newFolder() {
  const folder = mkdtempSync(join(tmpdir(), "download-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

async function* bytesOf(parts, error) {
  for (const part of parts) yield Buffer.from(part);
  if (error) throw error;
}

test.each([[[]], [["half"]]])("a download that breaks after %j leaves the folder as it was", async (parts) => {
  const folder = newFolder();
  const path = join(folder, "report.pdf");
  writeFileSync(path, "earlier");
  await expect(saveDownload(path, bytesOf(parts, new Error("cut off")))).rejects.toThrow("cut off");
  expect([readdirSync(folder), readFileSync(path, "utf8")]).toEqual([["report.pdf"], "earlier"]);
});

test("of two downloads at once under the longest name, one is kept whole", async () => {
  const [folder, name] = [newFolder(), "n".repeat(255)];
  await Promise.all(["a", "b"].map((letter) => saveDownload(join(folder, name), bytesOf([letter, letter]))));
  expect(readdirSync(folder)).toEqual([name]);
  expect(readFileSync(join(folder, name), "utf8")).toMatch(/^(aa|bb)$/);
});
