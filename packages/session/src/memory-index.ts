import { indexPlace, mergeRows, type PlaceRange, placeRanges, queryIn, rowAt } from "./index-places.ts";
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
    const { sessionPrefix, cursor, limit } = query;
    if (sessionPrefix === undefined) return pageOf(this.#rows, query);
    const found: IndexRow[] = [];
    for (const ids of placeRanges({ prefix: sessionPrefix, from: cursor?.sessionId })) {
      for (const place of within(this.#sessions, ids)) {
        if (found.length === limit) return found;
        const session = this.#sessions.get(place);
        if (!session) continue;
        for (const row of pageOf(session.rows, queryIn(session.id, query, found.length))) found.push(row);
      }
    }
    return found;
  }
}

const placeOfId = (id: string) => indexPlace(id, "");

function pageOf(rows: SortedMap<unknown>, query: IndexQuery): IndexRow[] {
  const found = placeRanges(query).flatMap((range) => [...within(rows, range, query)]);
  return mergeRows(
    query,
    found.map((place) => rowAt(place, rows.get(place))),
  );
}

function* within<T>(map: SortedMap<T>, { first, end }: PlaceRange, { order, limit }: IndexQuery = {}) {
  let count = 0;
  for (const place of order === "descending" ? map.keysBefore(end) : map.keysFrom(first)) {
    if (place < first || place >= end || count++ === limit) return;
    yield place;
  }
}
