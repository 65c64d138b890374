import { createHash } from "node:crypto";

/** The start of a name that a text column and its index can hold as it is. U+0001 and U+10FFFF are our markers. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are the characters to leave out
const PLAIN_HEAD = /^[^\0\x01\u{10ffff}\p{Surrogate}]{0,200}/u;

/** One above the highest code point. */
const BEYOND_UNICODE = 0x110000;

/**
 * An id, key, namespace or custom type as it is indexed. Most are unchanged. One that is long, or has a character
 * that PostgreSQL cannot store, becomes its plain start, U+0001 and a hash of the whole.
 */
export function storedName(name: string): string {
  const head = plainHead(name);
  return head === name ? name : `${head}\x01${createHash("sha256").update(name, "utf16le").digest("hex")}`;
}

/** A half-open range of stored names that holds all the names that start with `prefix`, and maybe others. */
export function storedRange(prefix: string): [first: string, end: string] {
  const head = plainHead(prefix);
  return [head, `${head}\u{10ffff}`];
}

/** A session id as numbers, which sort as `compareKeys` does. */
export function toCodePoints(id: string): number[] {
  return Array.from(id, (character) => character.codePointAt(0) as number);
}

/** The inverse of `toCodePoints`. */
export function fromCodePoints(codePoints: readonly number[]): string {
  return codePoints.map((codePoint) => String.fromCodePoint(codePoint)).join("");
}

/** The half-open ranges of code points, in order, that hold exactly the ids that start with `prefix`. */
export function codePointRanges(prefix: string): [first: number[], end: number[]][] {
  const range = (first: string, last: string): [number[], number[]] => [
    toCodePoints(first),
    [...toCodePoints(last), BEYOND_UNICODE],
  ];
  // Half of a surrogate pair also starts the whole pairs, which sort elsewhere.
  const pairs = /[\ud800-\udbff]$/.test(prefix) ? [range(`${prefix}\udc00`, `${prefix}\udfff`)] : [];
  return [range(prefix, prefix), ...pairs];
}

function plainHead(name: string): string {
  return PLAIN_HEAD.exec(name)?.[0] ?? "";
}
