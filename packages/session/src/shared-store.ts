import type { Context } from "./context.ts";

/** A shared value as a backend keeps it. */
export interface SharedRow {
  readonly key: string;
  /** Letters and digits, which differ with each write. */
  readonly version: string;
  /** Unix milliseconds. From then on the backend may drop the row. */
  readonly expiresAt: number;
  readonly json: string;
}

/** A write that depends on what was read. */
export interface SharedSwap {
  /** Each key that was read, with the version that it had, or `undefined` if it had no row. */
  readonly expected: readonly { readonly key: string; readonly version: string | undefined }[];
  /** The new rows of some of those keys. */
  readonly rows: readonly SharedRow[];
  /** The time by which to drop expired rows. */
  readonly now: number;
}

/** Some of the rows of a scan, with the store's own time if it has one. */
export interface SharedPage {
  readonly rows: readonly Pick<SharedRow, "expiresAt" | "json">[];
  readonly now?: number;
}

/** What a backend does for the values that all of a store's sessions and processes share. */
export interface SharedStore {
  /**
   * The rows that these keys have at one moment, in any order, as of every swap that has resolved in any process. A
   * store that several machines use adds its own time, in Unix milliseconds. It changes nothing.
   */
  read(keys: readonly string[], context: Context): Promise<{ rows: SharedRow[]; now?: number }>;
  /**
   * Stores all the rows if every key is as expected, and otherwise none, giving false. Once it resolves, they survive
   * the death of the process. Swaps also drop expired rows of any key, faster than they add rows.
   */
  swap(swap: SharedSwap, context: Context): Promise<boolean>;
  /**
   * The rows whose key starts with `prefix`, in any order and in pages of any size. The prefix has up to 100 printable
   * ASCII characters. A key that has a row throughout comes exactly once, whatever is swapped meanwhile.
   */
  scan(prefix: string, context: Context): AsyncIterable<SharedPage>;
}

/** For backends: shared rows in memory. */
export class SharedRows {
  readonly #rows = new Map<string, SharedRow>();
  #sweepIn = 0;

  get(keys: readonly string[]): SharedRow[] {
    return keys.flatMap((key) => this.#rows.get(key) ?? []);
  }

  all(prefix = ""): SharedRow[] {
    return [...this.#rows.values()].filter(({ key }) => key.startsWith(prefix));
  }

  areAs(expected: SharedSwap["expected"]): boolean {
    return expected.every(({ key, version }) => this.#rows.get(key)?.version === version);
  }

  set(rows: readonly SharedRow[]): void {
    for (const row of rows) this.#rows.set(row.key, row);
    this.#sweepIn -= rows.length;
  }

  /** Drops the expired rows, if enough have been written since the last time to pay for a look at all. */
  sweep(now: number): void {
    if (this.#sweepIn > 0) return;
    for (const row of this.#rows.values()) if (row.expiresAt <= now) this.#rows.delete(row.key);
    this.#sweepIn = this.#rows.size;
  }
}

/** The shared values of the memory backend. */
export function memoryShared(): SharedStore {
  const stored = new SharedRows();
  return {
    read: async (keys) => ({ rows: stored.get(keys) }),
    async swap({ expected, rows, now }) {
      if (!stored.areAs(expected)) return false;
      stored.set(rows);
      stored.sweep(now);
      return true;
    },
    async *scan(prefix) {
      yield { rows: stored.all(prefix) };
    },
  };
}
