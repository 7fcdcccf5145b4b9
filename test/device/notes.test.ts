import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { PageDownloads } from "../../src/device/web/pages/downloads.ts";
import { Journal } from "../../src/device/web/pages/journal.ts";
import { Notes } from "../../src/device/web/pages/notes.ts";
import { Tab } from "../../src/device/web/pages/tab.ts";

function folder(): string {
  const dir = mkdtempSync(join(tmpdir(), "simhost-notes-"));
  onTestFinished(() => rmSync(dir, { recursive: true }));
  return dir;
}

test("the file that saves the host a call is never there while a note is untold", () => {
  const file = join(folder(), "no-news");
  const notes = new Notes(file);
  for (const text of ["A dialog opened.", "A tab closed."]) {
    expect(existsSync(file)).toBe(true);
    notes.add(text);
    expect(existsSync(file)).toBe(false);
    expect(notes.take()).toEqual([text]);
  }
});

test("notes are told even if that file cannot be written", () => {
  const notes = new Notes(join(folder(), "missing", "no-news"));
  notes.add("A dialog opened.");
  expect(notes.take()).toEqual(["A dialog opened."]);
});

test("a download's note is dropped once the downloads have been listed, as they are before each fetch", () => {
  const journal = new Journal(new Notes(join(folder(), "no-news")));
  const downloads = new PageDownloads({ journal });
  const begin = (guid) =>
    downloads.hear({ method: "Browser.downloadWillBegin", params: { guid, suggestedFilename: guid } });
  begin("listed.txt");
  expect(downloads.list()).toMatchObject([{ id: 1, name: "listed.txt" }]);
  begin("later.txt");
  expect(journal.takeNotes()).toEqual([expect.stringContaining("simhost web download 2")]);
});

test("the note that a page could not be loaded is dropped once that page has loaded", () => {
  const journal = new Journal(new Notes(join(folder(), "no-news")));
  const tab = new Tab({ id: 1, targetId: "main", sessionId: "session" }, undefined, journal);
  const show = (frame) =>
    tab.hear({ method: "Page.frameNavigated", sessionId: "session", params: { frame: { id: "main", ...frame } } });
  for (const unreachableUrl of ["http://localhost:3000/", "http://localhost:3000/", "http://localhost:4000/"])
    show({ url: "chrome-error://chromewebdata/", unreachableUrl });
  show({ url: "http://localhost:3000/" });
  expect(journal.takeNotes()).toEqual([expect.stringContaining("localhost:4000")]);
});
