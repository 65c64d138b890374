// For backends: the order of the index, worked out once. A row's place is its key and its session's id as one ASCII
// text, which sorts as the row does in JavaScript, in bytes and in any binary collation. So a backend needs only an
// ordered map from places to values, and a query is a range of it.
import { compareKeys } from "./addresses.ts";
import type { IndexQuery, IndexRow } from "./storage.ts";

const SEPARATOR = "\x01";
/** Sorts after every character of a place. */
const END = "\x7f";
// Each of these becomes its neighbour among the plain characters, and its code point in six hex digits.
// biome-ignore lint/suspicious/noControlCharactersInRegex: U+0002 is a marker
const NOT_PLAIN = /[^\x03-}]/gu;
// biome-ignore lint/suspicious/noControlCharactersInRegex: U+0002 is a marker
const ESCAPED = /[\x02~]([0-9a-f]{6})/g;

/** The places from `first` up to `end`, which is left out. */
export interface PlaceRange {
  readonly first: string;
  readonly end: string;
  /** How many characters of each are its folder. Ranges are merged in the order of the rest. */
  readonly folderLength: number;
}

/** Where a row is in the index. */
export function indexPlace(key: string, sessionId: string): string {
  return encode(key) + SEPARATOR + encode(sessionId);
}

/** The row at a place. */
export function rowAt(place: string, value: unknown): IndexRow {
  const [key = "", sessionId = ""] = place.split(SEPARATOR).map(decode);
  return { sessionId, key, value };
}

/** The ranges that hold exactly a query's rows. Without `folders` they are in the order in which to read them. */
export function placeRanges(query: IndexQuery): PlaceRange[] {
  return folderQueries(query).flatMap(rangesOf);
}

/** A query for each of a query's folders, in terms of whole keys. With no `folders`, it is the query itself. */
export function folderQueries(query: IndexQuery): (IndexQuery & { readonly folder: string })[] {
  const { folders = [""], prefix = "", from = "", before, order, limit, cursor } = query;
  return folders.map((folder) => ({
    folder,
    order,
    limit,
    prefix: folder + prefix,
    from: folder + from,
    before: before === undefined ? undefined : folder + before,
    cursor: cursor && { sessionId: cursor.sessionId, key: folder + nameIn(folders, cursor.key) },
  }));
}

/** A query's page, from a page of each of its ranges in turn. With a `sessionPrefix`, they are those of one session. */
export function mergeRows<Row extends Omit<IndexRow, "value">>(
  query: IndexQuery,
  rows: readonly Row[],
): Row[] {
  const { folders, order, limit } = query;
  if (!folders || folders.length < 2) return rows.slice(0, limit);
  const direction = order === "descending" ? -1 : 1;
  return rows
    .map((row) => ({ row, name: nameIn(folders, row.key) }))
    .sort(
      (a, b) => direction * (compareKeys(a.name, b.name) || compareKeys(a.row.sessionId, b.row.sessionId)),
    )
    .slice(0, limit)
    .map(({ row }) => row);
}

function nameIn(folders: readonly string[], key: string): string {
  return key.slice(folders.find((folder) => key.startsWith(folder))?.length);
}

function rangesOf(query: IndexQuery & { readonly folder: string }): PlaceRange[] {
  const { folder, prefix = "", from = "", before, order, cursor } = query;
  const descending = order === "descending";
  const firsts = [encode(from)];
  const ends = before === undefined ? [] : [encode(before)];
  if (cursor && descending) ends.push(indexPlace(cursor.key, cursor.sessionId));
  else if (cursor) firsts.push(indexPlace(cursor.key, cursor.sessionId) + SEPARATOR);

  const range = (first: string, last: string) => ({
    first: [...firsts, encode(first)].sort().at(-1) as string,
    end: [...ends, encode(last) + END].sort()[0] as string,
    folderLength: encode(folder).length,
  });
  const ranges = [range(prefix, prefix)];
  // Half of a surrogate pair also starts the whole pairs, which sort elsewhere.
  if (/[\ud800-\udbff]$/.test(prefix)) ranges.push(range(`${prefix}\udc00`, `${prefix}\udfff`));
  return (descending ? ranges.reverse() : ranges).filter(({ first, end }) => first < end);
}

/** For a query with a `sessionPrefix`: what to ask of one of its sessions, once `found` rows of the page are at hand. */
export function queryIn(sessionId: string, query: IndexQuery, found: number): IndexQuery {
  const { cursor, limit } = query;
  return {
    ...query,
    cursor: cursor?.sessionId === sessionId ? cursor : undefined,
    limit: limit === undefined ? undefined : limit - found,
  };
}

function encode(text: string): string {
  return text.replace(
    NOT_PLAIN,
    (found) => (found < "~" ? "\x02" : "~") + found.codePointAt(0)?.toString(16).padStart(6, "0"),
  );
}

function decode(text: string): string {
  return text.replace(ESCAPED, (_, hex: string) => String.fromCodePoint(Number.parseInt(hex, 16)));
}
