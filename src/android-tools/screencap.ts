const PNG_START = Buffer.from("\x89PNG\r\n\x1a\n", "latin1");

/** `screencap` prints its warnings, such as of a second display, before the picture. Throws unless the picture is whole. */
export function pictureIn(output: Buffer): Buffer {
  const start = output.indexOf(PNG_START);
  if (start < 0 || !output.includes("IEND", -8)) throw new Error("the screenshot is not a whole PNG");
  return output.subarray(start);
}
