import {
  type BranchNode,
  isMarkWrite,
  isUnder,
  type Replacement,
  type SessionStanding,
  SortedMap,
  selectPage,
  standingOf,
  type Write,
} from "@keelson/session";
import type { Span, WriteHead } from "./format.ts";

/** About what a record's own line adds to it in a rewritten file. */
const LINE_OVERHEAD_BYTES = 68;

/** Where a live record is in the file. */
export interface Slot extends Span {
  readonly seq: number;
}

/** Where an entry is, with what a branch scan needs. */
export interface EntrySlot extends Slot, BranchNode {}

/** Where each live record of one session is. The records themselves stay on disk. */
export class Catalog {
  readonly entries: EntrySlot[] = [];
  readonly entriesById = new Map<string, EntrySlot>();
  readonly usage: Slot[] = [];
  readonly usageIds = new Set<string>();
  readonly values = new Map<string, SortedMap<Slot>>();
  readonly lists = new Map<string, Map<string, Slot[]>>();
  /** About the size that the file would have after a rewrite. */
  liveBytes = 0;

  /** Where the session stands once `writes` are applied. */
  standingAfter(writes: readonly Write[]): SessionStanding {
    const changes = writes.filter(isMarkWrite);
    return standingOf((mark) => {
      const changed = new Map(
        changes.filter((write) => isUnder(mark, write)).map(({ key, type }) => [key, type === "set"]),
      );
      for (const [key] of this.values.get(mark.namespace)?.walk(mark.key) ?? [])
        if (!changed.has(key)) return true;
      return [...changed.values()].includes(true);
    });
  }

  /**
   * Takes in a write whose JSON is at `offset` in the file.
   * @throws TypeError if no commit could have made it.
   */
  apply(write: WriteHead, seq: number, offset: number, length: number): void {
    switch (write.type) {
      case "entry": {
        const { id, type } = write.entry;
        // The parent's own copy of its id is shared, which saves a string for each entry.
        const parentId = write.entry.parentId === null ? null : this.#find(write.entry.parentId)?.id;
        if (parentId === undefined) throw new TypeError("An entry has no parent");
        const customType = write.entry.type === "custom" ? write.entry.customType : undefined;
        const slot = { seq, offset, length, id, parentId, type, customType };
        this.entries.push(slot);
        if (this.entriesById.set(id, slot).size !== this.entries.length)
          throw new TypeError("An entry is repeated");
        break;
      }
      case "usage":
        this.usage.push({ seq, offset, length });
        if (this.usageIds.add(write.row.id).size !== this.usage.length)
          throw new TypeError("A row is repeated");
        break;
      case "set": {
        const values = ensure(this.values, write.namespace, () => new SortedMap<Slot>());
        this.#drop(values.get(write.key));
        values.set(write.key, { seq, offset, length });
        break;
      }
      case "append": {
        const lists = ensure(this.lists, write.namespace, () => new Map<string, Slot[]>());
        ensure(lists, write.key, () => []).push({ seq, offset, length });
        break;
      }
      case "delete":
        this.#drop(take(this.values, write.namespace, write.key));
        return;
      case "deleteList":
        for (const slot of take(this.lists, write.namespace, write.key) ?? []) this.#drop(slot);
        return;
      default:
        throw new TypeError("A write has an unknown type");
    }
    this.liveBytes += length + LINE_OVERHEAD_BYTES;
  }

  /** Where the record is that another is to replace. */
  slotOf(record: Replacement): Slot | undefined {
    if (record.type === "entry") return this.entriesById.get(record.entry.id);
    if (record.type === "usage") return selectPage(this.usage, { cursor: record.seq - 1, limit: 1 })[0];
    return this.values.get(record.namespace)?.get(record.key);
  }

  /** Points a slot at its record in a rewritten file. */
  move(slot: Slot, offset: number, length = slot.length): void {
    this.liveBytes += length - slot.length;
    slot.offset = offset;
    slot.length = length;
  }

  /** Every live record: entries, usage rows, values, then lists. */
  *slots(): Iterable<Slot> {
    yield* this.entries;
    yield* this.usage;
    for (const values of this.values.values()) for (const [, slot] of values) yield slot;
    for (const lists of this.lists.values()) for (const items of lists.values()) yield* items;
  }

  /** A parent is nearly always the entry before, and that is found without a lookup in a large map. */
  #find(id: string): EntrySlot | undefined {
    const last = this.entries.at(-1);
    return last?.id === id ? last : this.entriesById.get(id);
  }

  #drop(slot: Slot | undefined): void {
    if (slot) this.liveBytes -= slot.length + LINE_OVERHEAD_BYTES;
  }
}

function ensure<T>(map: Map<string, T>, key: string, make: () => T): T {
  let found = map.get(key);
  if (found === undefined) {
    found = make();
    map.set(key, found);
  }
  return found;
}

function take<T>(
  namespaces: Map<string, Map<string, T> | SortedMap<T>>,
  namespace: string,
  key: string,
): T | undefined {
  const keys = namespaces.get(namespace);
  const found = keys?.get(key);
  keys?.delete(key);
  return found;
}
