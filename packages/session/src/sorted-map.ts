import { compareKeys } from "./addresses.ts";

const CHUNK_KEYS = 256;

/**
 * For backends: a map whose keys can also be walked in JavaScript's order of strings. They are sorted at the first
 * walk, and kept from then on in short chunks, so that a change moves few of them. Do not change it during a walk.
 */
export class SortedMap<T> {
  readonly #values = new Map<string, T>();
  #chunks: string[][] | undefined;

  get size(): number {
    return this.#values.size;
  }

  get(key: string): T | undefined {
    return this.#values.get(key);
  }

  /** In the order in which the keys were added. */
  [Symbol.iterator]() {
    return this.#values.entries();
  }

  set(key: string, value: T): void {
    const isNew = this.#values.size < this.#values.set(key, value).size;
    if (!isNew || !this.#chunks) return;
    const { chunks, chunkAt, chunk, at } = this.#find(key);
    chunk.splice(at, 0, key);
    if (chunk.length >= 2 * CHUNK_KEYS) chunks.splice(chunkAt + 1, 0, chunk.splice(CHUNK_KEYS));
  }

  delete(key: string): void {
    if (!this.#values.delete(key) || !this.#chunks) return;
    const { chunks, chunkAt, chunk, at } = this.#find(key);
    chunk.splice(at, 1);
    if (chunk.length === 0 && chunks.length > 1) chunks.splice(chunkAt, 1);
  }

  /** The keys that start with `prefix` and their values, in `compareKeys` order. */
  withPrefix(prefix: string): [string, T][] {
    const found: [string, T][] = [];
    for (const key of prefix === "" ? this.#values.keys() : this.keysFrom(prefix)) {
      if (!key.startsWith(prefix)) break;
      found.push([key, this.#values.get(key) as T]);
    }
    return found.sort(([a], [b]) => compareKeys(a, b));
  }

  /** As `withPrefix`, but one by one, in this map's own order, and only after `cursor`. */
  *walk(prefix: string, cursor?: string): Iterable<[string, T]> {
    for (const key of this.keysFrom(cursor ?? prefix)) {
      if (!key.startsWith(prefix)) return;
      if (key !== cursor) yield [key, this.#values.get(key) as T];
    }
  }

  /** `key` itself, if it is there, and those after it. */
  *keysFrom(key: string): Iterable<string> {
    const { chunks, chunkAt, chunk, at } = this.#find(key);
    yield* chunk.slice(at);
    for (let next = chunkAt + 1; next < chunks.length; next++) yield* chunks[next] ?? [];
  }

  /** The keys before `key`, the nearest first. */
  *keysBefore(key: string): Iterable<string> {
    const { chunks, chunkAt, chunk, at } = this.#find(key);
    yield* chunk.slice(0, at).reverse();
    for (let next = chunkAt - 1; next >= 0; next--) yield* chunks[next]?.toReversed() ?? [];
  }

  /** Where a key is, or would be put. */
  #find(key: string) {
    this.#chunks ??= inChunks([...this.#values.keys()].sort());
    const chunks = this.#chunks;
    const chunkAt = countWhile(chunks.length - 1, (index) => (chunks[index]?.at(-1) as string) < key);
    const chunk = chunks[chunkAt] as string[];
    return {
      chunks,
      chunkAt,
      chunk,
      at: countWhile(chunk.length, (index) => (chunk[index] as string) < key),
    };
  }
}

/** A binary search: how many of the first `length` indexes pass, where those that do come first. */
export function countWhile(length: number, passes: (index: number) => boolean): number {
  let low = 0;
  for (let high = length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (passes(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** There is always at least one chunk. */
function inChunks(keys: string[]): string[][] {
  return Array.from({ length: Math.ceil(keys.length / CHUNK_KEYS) || 1 }, (_, index) =>
    keys.slice(index * CHUNK_KEYS, (index + 1) * CHUNK_KEYS),
  );
}
