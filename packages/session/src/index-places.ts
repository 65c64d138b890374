// For backends: the order of the index, worked out once. A row's place is its key and its session's id as one ASCII
// text, which sorts as the row does in JavaScript, in bytes and in any binary collation. So a backend needs only an
// ordered map from places to values, and a query is a range of it.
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

/** The ranges that hold exactly a query's rows, in the order in which to read them. Nearly always there is one. */
export function placeRanges({ prefix = "", from = "", before, order, cursor }: IndexQuery): PlaceRange[] {
  const descending = order === "descending";
  const firsts = [encode(from)];
  const ends = before === undefined ? [] : [encode(before)];
  if (cursor && descending) ends.push(indexPlace(cursor.key, cursor.sessionId));
  else if (cursor) firsts.push(indexPlace(cursor.key, cursor.sessionId) + SEPARATOR);

  const range = (first: string, last: string) => ({
    first: [...firsts, encode(first)].sort().at(-1) as string,
    end: [...ends, encode(last) + END].sort()[0] as string,
  });
  const ranges = [range(prefix, prefix)];
  // Half of a surrogate pair also starts the whole pairs, which sort elsewhere.
  if (/[\ud800-\udbff]$/.test(prefix)) ranges.push(range(`${prefix}\udc00`, `${prefix}\udfff`));
  return (descending ? ranges.reverse() : ranges).filter(({ first, end }) => first < end);
}

/** For a query with a `sessionPrefix`: the ranges to read in one of its sessions. A cursor binds only its own. */
export function placeRangesIn(sessionId: string, query: IndexQuery): PlaceRange[] {
  return placeRanges(query.cursor?.sessionId === sessionId ? query : { ...query, cursor: undefined });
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
