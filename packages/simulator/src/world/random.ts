/** Seeded choices. Seeds that are next to each other give unrelated streams. */
export class Random {
  #state: number;

  constructor(seed: number) {
    this.#state = mix(mix(seed) + 1);
  }

  /** From 0 up to 1. */
  next() {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    return mix(this.#state) / 2 ** 32;
  }

  chance(probability: number) {
    return this.next() < probability;
  }

  /** A whole number from `low` to `high`, both included. */
  between(low: number, high: number) {
    return low + Math.floor(this.next() * (high - low + 1));
  }

  /** One of the items. Only a list that may be empty can give nothing. */
  pick<const Items extends readonly [unknown, ...unknown[]]>(items: Items): Items[number];
  pick<Item>(items: readonly Item[]): Item | undefined;
  pick(items: readonly unknown[]) {
    return items[Math.floor(this.next() * items.length)];
  }
}

function mix(value: number) {
  const first = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return (second ^ (second >>> 16)) >>> 0;
}
