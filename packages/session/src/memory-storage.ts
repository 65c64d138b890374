import { selectBranch } from "./branch.ts";
import { checkCommit } from "./commit-rules.ts";
import type { Entry } from "./entries.ts";
import { jsonSize } from "./json.ts";
import type { MemoryIndex } from "./memory-index.ts";
import { fitPage, selectPage } from "./pages.ts";
import type { SessionStanding } from "./session-info.ts";
import { SortedMap } from "./sorted-map.ts";
import { isActivity, standingOf } from "./standing.ts";
import type { BranchQuery, PageQuery, Storage, Stored, ValuePage } from "./storage.ts";
import { INDEX_NAMESPACE, isIndexWrite } from "./store-index.ts";
import type { UsageRow } from "./usage.ts";
import type { Replacement, SessionRecord, Write } from "./writes.ts";

/** One session's content, in memory. It is the reference that other backends are compared with. */
export class MemoryStorage implements Storage {
  lastSeq = 0;
  /** When it was last committed to, if that was activity. */
  activeAt: number | undefined;
  /** Whether a writer holds it. */
  locked = false;
  readonly #entries: Entry[] = [];
  readonly #entriesById = new Map<string, Entry>();
  readonly #usage: UsageRow[] = [];
  readonly #usageIds = new Set<string>();
  readonly #values = new Map<string, SortedMap<Stored<unknown>>>();
  readonly #lists = new Map<string, Map<string, Stored<unknown>[]>>();
  #index: { readonly rows: MemoryIndex; readonly sessionId: string } | undefined;

  get standing(): SessionStanding {
    return standingOf(({ namespace, key }) => {
      const [first] = this.#values.get(namespace)?.walk(key) ?? [];
      return first !== undefined;
    });
  }

  /** An independent copy, which shares the immutable records. */
  copy(): MemoryStorage {
    const copy = new MemoryStorage();
    for (const record of this.#records()) copy.#apply(record, record.seq);
    copy.lastSeq = this.lastSeq;
    return copy;
  }

  /** Puts its rows in a store's index, and keeps them up to date there. */
  joinIndex(rows: MemoryIndex, sessionId: string): void {
    this.#index = { rows, sessionId };
    for (const [key, { value }] of this.#values.get(INDEX_NAMESPACE) ?? []) rows.set(sessionId, key, value);
  }

  restore(record: SessionRecord): void {
    checkCommit([record], this.#entriesById, this.#usageIds);
    this.#apply(record, record.seq);
    this.lastSeq = Math.max(this.lastSeq, record.seq);
  }

  async commit(writes: readonly Write[]) {
    checkCommit(writes, this.#entriesById, this.#usageIds);
    for (const write of writes) this.#apply(write, ++this.lastSeq);
    if (isActivity(writes)) this.activeAt = Date.now();
  }

  async replace(records: readonly Replacement[]) {
    const entries = new Map<number, Entry>();
    const rows = new Map<number, UsageRow>();
    for (const record of records) {
      const { seq } = record;
      if (record.type === "entry") entries.set(seq, { ...record.entry, seq });
      else if (record.type === "usage") rows.set(seq, { ...record.row, seq });
      else this.#apply(record, seq);
    }
    for (const entry of entries.values()) this.#entriesById.set(entry.id, entry);
    for (const [at, entry] of this.#entries.entries()) this.#entries[at] = entries.get(entry.seq) ?? entry;
    for (const [at, row] of this.#usage.entries()) this.#usage[at] = rows.get(row.seq) ?? row;
    this.lastSeq++;
  }

  async sync() {}

  async getEntry(id: string) {
    return this.#entriesById.get(id);
  }

  async scanBranch(query: BranchQuery) {
    return selectBranch(query, (id) => this.#entriesById.get(id), jsonSize);
  }

  async scanEntries(page: PageQuery) {
    return selectPage(this.#entries, page, jsonSize);
  }

  async getValue(namespace: string, key: string) {
    return this.#values.get(namespace)?.get(key);
  }

  async scanValues(namespace: string, keyPrefix: string) {
    const found = this.#values.get(namespace)?.withPrefix(keyPrefix) ?? [];
    return found.map(([key, stored]) => ({ key, ...stored }));
  }

  async pageValues(namespace: string, keyPrefix: string, page: ValuePage) {
    const found = this.#values.get(namespace)?.walk(keyPrefix, page.cursor) ?? [];
    return fitPage(found, page, jsonSize).map(([key, stored]) => ({ key, ...stored }));
  }

  async readList(namespace: string, key: string, page: PageQuery) {
    return selectPage(this.#lists.get(namespace)?.get(key) ?? [], page, jsonSize);
  }

  async readUsage(page: PageQuery) {
    return selectPage(this.#usage, page, jsonSize);
  }

  async *dump() {
    yield* this.#records();
  }

  async close() {
    this.locked = false;
  }

  *#records(): Iterable<SessionRecord> {
    for (const { seq, ...entry } of this.#entries) yield { type: "entry", seq, entry };
    for (const { seq, ...row } of this.#usage) yield { type: "usage", seq, row };
    for (const [namespace, values] of this.#values) {
      for (const [key, stored] of values) yield { type: "set", namespace, key, ...stored };
    }
    for (const [namespace, lists] of this.#lists) {
      for (const [key, items] of lists)
        for (const item of items) yield { type: "append", namespace, key, ...item };
    }
  }

  #apply(write: Write, seq: number): void {
    if (this.#index && isIndexWrite(write)) {
      const { rows, sessionId } = this.#index;
      if (write.type === "set") rows.set(sessionId, write.key, write.value);
      else rows.delete(sessionId, write.key);
    }
    switch (write.type) {
      case "entry": {
        const entry = { ...write.entry, seq };
        this.#entries.push(entry);
        this.#entriesById.set(entry.id, entry);
        break;
      }
      case "usage":
        this.#usage.push({ ...write.row, seq });
        this.#usageIds.add(write.row.id);
        break;
      case "set":
        ensure(this.#values, write.namespace, () => new SortedMap()).set(write.key, {
          seq,
          value: write.value,
        });
        break;
      case "append": {
        const lists = ensure(this.#lists, write.namespace, () => new Map<string, Stored<unknown>[]>());
        ensure(lists, write.key, () => []).push({ seq, value: write.value });
        break;
      }
      case "delete":
        this.#values.get(write.namespace)?.delete(write.key);
        break;
      case "deleteList":
        this.#lists.get(write.namespace)?.delete(write.key);
    }
  }
}

function ensure<T>(map: Map<string, T>, key: string, make: () => T): T {
  const found = map.get(key) ?? make();
  map.set(key, found);
  return found;
}
