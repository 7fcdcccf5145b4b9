import { spawnSync } from "node:child_process";
import { rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { toProblem } from "../../src/contract/errors.ts";
import { SqliteDatabase } from "../../src/system/db/database.ts";
import { scratchDir } from "../support/commands.ts";

test("each commit is flushed to the disk itself, in a database that is new or opened again", () => {
  const dir = scratchDir();
  onTestFinished(() => rmSync(dir, { recursive: true }));
  for (let opening = 0; opening < 2; opening++) {
    const database = new SqliteDatabase(join(dir, "state.db"), ["CREATE TABLE things (name TEXT)"]);
    const settings = ["journal_mode", "synchronous", "fullfsync"].map(
      (name) => database.all(`PRAGMA ${name}`)[0][name],
    );
    database.close();
    expect(settings).toEqual(["wal", 2, 1]);
  }
});

test("a writer that takes all freed space gets the reserve bit by bit, which is whole again as soon as there is room", ({
  skip,
}) => {
  const dir = scratchDir();
  onTestFinished(() => {
    spawnSync("umount", ["-l", dir]);
    rmSync(dir, { recursive: true });
  });
  skip(
    spawnSync("mount", ["-t", "tmpfs", "-o", "size=48m", "tmpfs", dir]).status !== 0,
    "a small disk needs the right to mount one",
  );
  const database = new SqliteDatabase(join(dir, "state.db"), ["CREATE TABLE things (name TEXT)"]);
  onTestFinished(() => database.close());
  const [filler, junk] = [join(dir, "filler"), Buffer.alloc(48 * 2 ** 20)];
  const write = () => database.transaction(() => database.run("INSERT INTO things VALUES (?)", "x".repeat(20_000)));
  const writeOnFullDisk = () => {
    expect(() => writeFileSync(filler, junk, { flag: "a" })).toThrow("ENOSPC");
    write();
  };

  for (let writes = 0; writes < 25; writes++) writeOnFullDisk();
  let problem = null;
  for (let writes = 0; writes < 500 && !problem; writes++) {
    try {
      writeOnFullDisk();
    } catch (error) {
      problem = toProblem(error);
    }
  }
  expect(problem).toMatchObject({ reason: "disk_low" });

  rmSync(filler);
  write();
  expect(statSync(join(dir, "state.db.reserve")).size).toBe(4 * 2 ** 20);
  expect(database.all("PRAGMA integrity_check")).toEqual([{ integrity_check: "ok" }]);
});
