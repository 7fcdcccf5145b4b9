import type { InputOf, NamedKey } from "../../../contract/live.ts";
import type { Params } from "../cdp/browser.ts";

const KEY_CODES: Record<string, number> = {
  Backspace: 8,
  Tab: 9,
  Enter: 13,
  Escape: 27,
  PageUp: 33,
  PageDown: 34,
  End: 35,
  Home: 36,
  ArrowLeft: 37,
  ArrowUp: 38,
  ArrowRight: 39,
  ArrowDown: 40,
  Delete: 46,
} satisfies Record<NamedKey, number>;
const MODIFIER_BITS = { Alt: 1, Control: 2, Meta: 4, Shift: 8 };
/** Named outright, because the viewer's machine and the host's may not agree on Control or Meta. */
const SHORTCUTS: Record<string, string> = { a: "selectAll", z: "undo", Z: "redo", y: "redo" };

function codeOf(key: string): string | undefined {
  if (/^[a-z]$/i.test(key)) return `Key${key.toUpperCase()}`;
  if (/^\d$/.test(key)) return `Digit${key}`;
  return key === " " ? "Space" : undefined;
}

/** The parameters of `Input.dispatchKeyEvent`, for the key's way down and up. */
export function keyEvents({ key, modifiers: pressed }: InputOf<"key">): Params[] {
  const modifiers = pressed.reduce((bits, name) => bits | MODIFIER_BITS[name], 0);
  const isShortcut = pressed.includes("Control") || pressed.includes("Meta");
  const named = KEY_CODES[key];
  const code = named ? key : codeOf(key);
  const windowsVirtualKeyCode = named ?? (code ? key.toUpperCase().charCodeAt(0) : 0);
  const typed = named ? { Enter: "\r" }[key] : key;
  const command = isShortcut ? SHORTCUTS[pressed.includes("Shift") ? key.toUpperCase() : key] : undefined;
  const both = { key, code, windowsVirtualKeyCode, modifiers };
  return [
    { type: "keyDown", ...both, text: isShortcut ? undefined : typed, commands: command && [command] },
    { type: "keyUp", ...both },
  ];
}
