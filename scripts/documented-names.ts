/** Finds, in a checkout's docs, the names that its users may depend on. */
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";

type Names = Record<string, string[] | Record<string, string[]>>;

/** An empty list means that a page has changed its form, and a test of that list would prove nothing. */
function required(text: string, pattern: RegExp): string[] {
  const found = matches(text, pattern);
  if (found.length === 0) throw new Error(`The docs have nothing like ${pattern}.`);
  return found;
}

function matches(text: string, pattern: RegExp): string[] {
  return [...new Set([...text.matchAll(pattern)].map(([whole, group]) => group ?? whole))];
}

/** Each command, with its flags. */
function commandsIn(reference: string): Record<string, string[]> {
  return Object.fromEntries(
    required(reference, /^## (simhost.*\n+```text\n[\s\S]*?\n)```$/gm).map((section) => [
      section.slice(0, section.indexOf("\n")),
      matches(section, /^ {2}((?:-\w, )?--[\w-]+)/gm).flatMap((flags) => flags.split(", ")),
    ]),
  );
}

export function documentedNames(checkout: string): Names {
  const read = (file: string): string => readFileSync(join(checkout, file), "utf8");
  const all = globSync(["README.md", "docs/*.md", "skills/*/*.md"], { cwd: checkout }).sort().map(read).join("\n");
  const [reference, sdk] = [read("docs/reference.md"), read("docs/sdk.md")];
  const firstColumn = (table: RegExp): string => required(required(sdk, table).join(""), /^\|([^|]*)/gm).join("");
  return {
    commands: commandsIn(reference),
    settings: required(read("docs/settings.md"), /^\| `([\w.]+)` \|/gm),
    routes: required(all, /`((?:GET|POST|PUT|PATCH|DELETE) \/[^`?\s]*)/g).sort(),
    // simhost neither reads nor sets those two: one names a CI secret in an example, and the other is Android's own.
    variables: required(all, /\b(?!SIMHOST_INVITATION|ANDROID_ID)(?:SIMHOST|ANDROID|AGENT_DEVICE)_[A-Z_]+/g).sort(),
    mcpTools: required(firstColumn(/^\| Tool .*\n((?:\|.*\n)+)/gm), /`(\w+)`/g),
    sdkExports: required(sdk, /`(Simhost|[A-Z]\w+Error)`/g),
    sdkTypes: required(sdk, /^\| `([A-Z]\w+)` /gm),
    sdkMethods: required(firstColumn(/^\| `Simhost` .*\n((?:\|.*\n)+)/gm), /`(\w+)/g),
  };
}
