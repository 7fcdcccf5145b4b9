import { relative } from "node:path";
import { beforeEach } from "vitest";
import { FRONT_DOOR } from "../front-door.ts";
import { ROOT } from "./commands.ts";

const titlesIn = ({ name, tasks }) => (tasks ? tasks.flatMap(titlesIn) : [name]);

// Skips what test/front-door.ts does not run through a gateway.
beforeEach(({ task, skip }) => {
  const { only, except = {} } = FRONT_DOOR[relative(ROOT, task.file.filepath)];
  const titles = titlesIn(task.file);
  const stale = [...(only ?? []), ...Object.keys(except)].find((words) => !titles.some((one) => one.includes(words)));
  if (stale) throw new Error(`test/front-door.ts names "${stale}", which is in the title of no test of this file.`);

  const [, reason] = Object.entries(except).find(([words]) => task.name.includes(words)) ?? [];
  if (reason) skip(reason);
  if (only && !only.some((words) => task.name.includes(words))) skip("It is not one of this file's sample.");
});
