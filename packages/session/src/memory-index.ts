import { indexPlace, type PlaceRange, placeRanges, placeRangesIn, rowAt } from "./index-places.ts";
import { SortedMap } from "./sorted-map.ts";
import type { IndexQuery, IndexRow } from "./storage.ts";

/** For backends: a store's index, held in memory. */
export class MemoryIndex {
  /** The value of every row, by its place. */
  readonly #rows = new SortedMap<unknown>();
  /** The same rows, for each session. An id is kept as the key of a place, so that `placeRanges` finds ids too. */
  readonly #sessions = new SortedMap<{ readonly id: string; readonly rows: SortedMap<unknown> }>();

  constructor() {
    // A map that has been walked keeps its order as it grows. Otherwise the first scan would sort all the rows at once.
    this.scan({});
    this.scan({ sessionPrefix: "" });
  }

  set(id: string, key: string, value: unknown): void {
    const session = this.#sessions.get(placeOfId(id)) ?? { id, rows: new SortedMap() };
    this.#sessions.set(placeOfId(id), session);
    const place = indexPlace(key, id);
    for (const rows of [this.#rows, session.rows]) rows.set(place, value);
  }

  delete(id: string, key: string): void {
    const place = indexPlace(key, id);
    for (const rows of [this.#rows, this.#sessions.get(placeOfId(id))?.rows]) rows?.delete(place);
  }

  deleteSession(id: string): void {
    for (const [place] of this.#sessions.get(placeOfId(id))?.rows ?? []) this.#rows.delete(place);
    this.#sessions.delete(placeOfId(id));
  }

  scan(query: IndexQuery): IndexRow[] {
    const found: IndexRow[] = [];
    for (const place of this.#places(query)) {
      if (found.length === query.limit) break;
      found.push(rowAt(place, this.#rows.get(place)));
    }
    return found;
  }

  *#places(query: IndexQuery): Iterable<string> {
    const { sessionPrefix, order, cursor } = query;
    if (sessionPrefix === undefined) return yield* within(this.#rows, placeRanges(query), order);
    const ids = placeRanges({ prefix: sessionPrefix, from: cursor?.sessionId });
    for (const place of within(this.#sessions, ids)) {
      const session = this.#sessions.get(place);
      if (session) yield* within(session.rows, placeRangesIn(session.id, query), order);
    }
  }
}

const placeOfId = (id: string) => indexPlace(id, "");

function* within<T>(map: SortedMap<T>, ranges: readonly PlaceRange[], order?: IndexQuery["order"]) {
  for (const { first, end } of ranges) {
    for (const place of order === "descending" ? map.keysBefore(end) : map.keysFrom(first)) {
      if (place < first || place >= end) break;
      yield place;
    }
  }
}
