import { readSync } from "node:fs";
import type { FileHandle } from "node:fs/promises";
import {
  type AddingWrite,
  type BranchQuery,
  type Entry,
  fitPage,
  INDEX_NAMESPACE,
  Migration,
  type PageQuery,
  type SessionRecord,
  type SetWrite,
  SortedMap,
  StoreCorrupt,
  type Stored,
  selectBranch,
  selectPage,
  type UsageRow,
  type ValuePage,
} from "@keelson/session";
import type { Catalog, EntrySlot, Slot } from "./catalog.ts";
import { endOfHistory, type Rows, type WorkRows } from "./history.ts";
import type { Loaded } from "./load.ts";

const sizeOf = (slot: Slot) => slot.length;

type WriteOf<T> = Extract<AddingWrite, { readonly type: T }>;

/**
 * The reads of an open session. Each runs to its end without yielding, so none can straddle a rewrite. On its
 * own it is an unchanging view: a writer never alters indexed bytes, and a rewrite leaves this handle on the old file.
 */
export class Reader {
  lastSeq: number;
  protected readonly file: string;
  protected readonly catalog: Catalog;
  protected handle: FileHandle;

  constructor(file: string, handle: FileHandle, loaded: Loaded) {
    this.file = file;
    this.handle = handle;
    this.catalog = loaded.catalog;
    this.lastSeq = loaded.lastSeq;
  }

  async getEntry(id: string) {
    const slot = this.catalog.entriesById.get(id);
    return slot && this.#entry(slot);
  }

  async scanBranch(query: BranchQuery) {
    return selectBranch<EntrySlot>(query, (id) => this.catalog.entriesById.get(id), sizeOf).map((slot) =>
      this.#entry(slot),
    );
  }

  async scanEntries(page: PageQuery) {
    return selectPage(this.catalog.entries, page, sizeOf).map((slot) => this.#entry(slot));
  }

  async getValue(namespace: string, key: string) {
    const slot = this.catalog.values.get(namespace)?.get(key);
    return slot && this.#stored(slot);
  }

  async scanValues(namespace: string, keyPrefix: string) {
    const found = this.catalog.values.get(namespace)?.withPrefix(keyPrefix) ?? [];
    return found.map(([key, slot]) => ({ key, ...this.#stored(slot) }));
  }

  async pageValues(namespace: string, keyPrefix: string, page: ValuePage) {
    const found = this.catalog.values.get(namespace)?.walk(keyPrefix, page.cursor) ?? [];
    return fitPage(found, page, ([, slot]) => slot.length).map(([key, slot]) => ({
      key,
      ...this.#stored(slot),
    }));
  }

  async readList(namespace: string, key: string, page: PageQuery) {
    return selectPage(this.catalog.lists.get(namespace)?.get(key) ?? [], page, sizeOf).map((slot) =>
      this.#stored(slot),
    );
  }

  async readUsage(page: PageQuery): Promise<UsageRow[]> {
    return selectPage(this.catalog.usage, page, sizeOf).map((slot) => ({
      ...this.#read<WriteOf<"usage">>(slot).row,
      seq: slot.seq,
    }));
  }

  async *dump(): AsyncIterable<SessionRecord> {
    for (const slot of this.catalog.slots()) yield { ...this.#read<AddingWrite>(slot), seq: slot.seq };
  }

  /** The session's rows of the store's index. */
  indexRows(): Rows {
    const slots = [...(this.catalog.values.get(INDEX_NAMESPACE) ?? [])];
    return slots.map(([key, slot]) => [key, this.#stored(slot).value]);
  }

  /** Those of them that are not history. That is stepped over, so its length costs nothing. */
  workRows(): WorkRows {
    const slots = this.catalog.values.get(INDEX_NAMESPACE) ?? new SortedMap<Slot>();
    const rows: Rows[number][] = [];
    let hasHistory = false;
    for (let from: string | undefined = ""; from !== undefined; ) {
      const keys = slots.keysFrom(from);
      from = undefined;
      for (const key of keys) {
        from = endOfHistory(key);
        hasHistory ||= from !== undefined;
        if (from !== undefined) break;
        rows.push([key, this.#stored(slots.get(key) as Slot).value]);
      }
    }
    return { rows, hasHistory };
  }

  /** What the session gains as it is migrated, if its file has format 1. */
  migrationWrites(): SetWrite[] {
    const { usage, values } = this.catalog;
    const slots = Migration.namespaces.flatMap((namespace) =>
      Array.from(values.get(namespace) ?? [], ([, slot]) => slot),
    );
    const migration = new Migration();
    return usage
      .concat(slots)
      .flatMap((slot) => migration.add({ ...this.#read<AddingWrite>(slot), seq: slot.seq }))
      .concat(migration.finish());
  }

  close(): Promise<void> {
    return this.handle.close();
  }

  #entry(slot: Slot): Entry {
    return { ...this.#read<WriteOf<"entry">>(slot).entry, seq: slot.seq };
  }

  #stored(slot: Slot): Stored<unknown> {
    return { seq: slot.seq, value: this.#read<WriteOf<"set" | "append">>(slot).value };
  }

  #read<T extends AddingWrite>({ offset, length }: Slot): T {
    const bytes = Buffer.allocUnsafe(length);
    const bytesRead = readSync(this.handle.fd, bytes, 0, length, offset);
    try {
      return JSON.parse(bytes.toString("utf8", 0, bytesRead));
    } catch {
      throw new StoreCorrupt(
        `${this.file} was changed near byte ${offset} while it was open. Open it again to check it.`,
      );
    }
  }
}
