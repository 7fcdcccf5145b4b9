import { isExecutable } from "./exec.ts";

/** Folders that an upgrade deletes, each with the link that its package manager keeps pointing at the newest. */
const VERSIONED: [folder: RegExp, link: string][] = [
  [/\/Cellar\/([^/]+)\/[^/]+\//, "/opt/$1/"],
  [/^\/snap\/([^/]+)\/x?\d+\//, "/snap/$1/current/"],
];

/** A path to the same Node that still works after `brew upgrade`, or after a snap has refreshed itself. */
export function lastingPathOf(node: string): string {
  const links = VERSIONED.filter(([folder]) => folder.test(node)).map(([folder, link]) => node.replace(folder, link));
  return links.find(isExecutable) ?? node;
}

/** What the host starts its programs with. It may run for months, and `process.execPath` need not last that long. */
export const NODE = lastingPathOf(process.execPath);
