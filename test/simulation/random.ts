/** Every choice in a simulation comes from here, so a seed replays it exactly (mulberry32). */
export class Random {
  #state;

  constructor(seed) {
    this.#state = Math.imul(seed, 0x9e3779b1);
  }

  next() {
    this.#state = (this.#state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(this.#state ^ (this.#state >>> 15), 1 | this.#state);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  }

  chance(probability) {
    return probability > 0 && this.next() < probability;
  }

  between(least, most) {
    return least + Math.floor(this.next() * (most - least + 1));
  }

  pick(items) {
    return items[this.between(0, items.length - 1)];
  }

  /** Picks a key of `{ name: weight }`. */
  weighted(weights) {
    return this.chooser(weights)();
  }

  /** For many picks with the same weights. */
  chooser(weights) {
    const choices = Object.entries(weights);
    const total = choices.reduce((sum, [, weight]) => sum + weight, 0);
    return () => {
      let roll = this.next() * total;
      for (const [name, weight] of choices) {
        roll -= weight;
        if (roll < 0) return name;
      }
      throw new Error("No choice has any weight");
    };
  }
}
