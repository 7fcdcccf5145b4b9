/** Parsers for the value of a flag or an argument. */

import { InvalidArgumentError } from "commander";

export function wholeNumber(least: number, most = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text.trim()) && Number(text) >= least && Number(text) <= most) return Number(text);
    const range = most === Number.MAX_SAFE_INTEGER ? `of ${least} or more` : `from ${least} to ${most}`;
    throw new InvalidArgumentError(`Give a whole number ${range}.`);
  };
}

/** Letter case and spaces around the name are ignored. */
export function oneOf<Name extends string>(names: readonly Name[]): (text: string) => Name {
  return (text) => {
    const name = names.find((one) => one === text.trim().toLowerCase());
    if (name) return name;
    throw new InvalidArgumentError(`Use one of ${names.join(", ")}.`);
  };
}
