/** The last percentage in a piece of a tool's output. Progress is redrawn with bare `\r`, in the user's locale. */
function lastPercentIn(text: string): number | undefined {
  const last = [...text.matchAll(/(\d+(?:[.,]\d+)?)\s?%/g)].at(-1)?.[1];
  return last === undefined ? undefined : Number(last.replace(",", "."));
}

export function percentsTo(onPercent: (percent: number) => void): (text: string) => void {
  return (text: string): void => {
    const percent = lastPercentIn(text);
    if (percent !== undefined) onPercent(percent);
  };
}
