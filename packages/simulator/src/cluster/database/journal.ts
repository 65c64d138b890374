/** The write-ahead log. It keeps the way back from each transaction that has not been flushed, for a crash to take. */
export class Journal {
  #unflushed: (() => void)[][] = [];
  #undoings: (() => void)[] = [];
  #wantsFlush = false;
  readonly #onFlush: () => void;

  constructor(onFlush: () => void) {
    this.#onFlush = onFlush;
  }

  /** How many transactions a crash could lose. */
  get unflushed() {
    return this.#unflushed.length;
  }

  /** Runs a transaction. If it writes, its commit flushes it and all before it, unless it calls `skipFlush`. */
  transact<Value>(work: () => Value): Value {
    this.#wantsFlush = true;
    try {
      return work();
    } finally {
      if (this.#undoings.length > 0) this.#commit();
    }
  }

  skipFlush() {
    this.#wantsFlush = false;
  }

  /** Notes a write of the running transaction. */
  wrote(undo: () => void) {
    this.#undoings.push(undo);
  }

  flush() {
    this.#unflushed = [];
    this.#onFlush();
  }

  /** Loses the newest transactions, and keeps the others for good. */
  crash(lost: number) {
    for (const undo of this.#unflushed
      .splice(this.unflushed - lost)
      .flat()
      .reverse())
      undo();
    this.flush();
  }

  #commit() {
    this.#unflushed.push(this.#undoings);
    this.#undoings = [];
    if (this.#wantsFlush) this.flush();
  }
}

/** Rows whose changes are in the journal. */
export class Table<Key, Row extends object> {
  readonly #rows = new Map<Key, Readonly<Row>>();
  readonly #journal: Journal;
  readonly #keyOf: (row: Row) => Key;

  constructor(journal: Journal, keyOf: (row: Row) => Key) {
    this.#journal = journal;
    this.#keyOf = keyOf;
  }

  get(key: Key | undefined) {
    return key === undefined ? undefined : this.#rows.get(key);
  }

  where(matches: (row: Readonly<Row>) => unknown) {
    return [...this.#rows.values()].filter(matches);
  }

  put(row: Row, changes?: Partial<Row>) {
    this.#write(this.#keyOf(row), { ...row, ...changes });
  }

  delete(row: Row) {
    this.#write(this.#keyOf(row), undefined);
  }

  #write(key: Key, row: Row | undefined) {
    const store = (stored: Row | undefined) =>
      stored ? this.#rows.set(key, stored) : this.#rows.delete(key);
    const before = this.#rows.get(key);
    this.#journal.wrote(() => store(before));
    store(row);
  }
}
