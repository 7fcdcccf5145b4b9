/** A string as adb sends one: its length in four hex digits, and then its bytes. `text` has one character for each byte. */
export function adbText(text: string): Buffer {
  if (text.length > 0xffff) throw new Error("the text is too long for adb");
  return Buffer.from(text.length.toString(16).padStart(4, "0") + text, "latin1");
}
