/** The first item of each list, then the second of each, and so on. So no list crowds out the others. */
export function roundRobin<T>(lists: Iterable<readonly T[]>): T[] {
  return [...lists]
    .flatMap((list) => list.map((item, round) => ({ item, round })))
    .sort((a, b) => a.round - b.round)
    .map(({ item }) => item);
}
