/** Times for how long each row has stayed as it is. The times are all this replica's, so no two clocks are compared. */
export class Standstills<Row> {
  readonly #stateOf: (row: Row) => string;
  #since = new Map<string, number>();

  /** `stateOf` names the row and whatever changes in it. */
  constructor(stateOf: (row: Row) => string) {
    this.#stateOf = stateOf;
  }

  /** Takes all rows as they have just been read, and forgets any other. */
  note(rows: readonly Row[], now: number): void {
    this.#since = new Map(rows.map(this.#stateOf).map((state) => [state, this.#since.get(state) ?? now]));
  }

  /** For a read that failed. Nobody could change a row while the database was away, so that time does not count. */
  startOver(): void {
    this.#since.clear();
  }

  msOf(row: Row, now: number): number {
    return now - (this.#since.get(this.#stateOf(row)) ?? now);
  }
}
