// UTF-8 has no form for a lone surrogate, and SQLite's tools stop at NUL. Each is stored as a marker and four hex
// digits. The marker is the character's neighbour in Unicode, so stored names sort as the originals do.
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are the characters to escape
const UNSTORABLE = /[\0\x01\ud7ff\p{Surrogate}]/gu;
// biome-ignore lint/suspicious/noControlCharactersInRegex: U+0001 is a marker
const ESCAPED = /[\x01\ud7ff]([0-9a-f]{4})/g;

/** An id, key, namespace or custom type as it is stored. */
export function encodeName(name: string): string {
  // Every write has names, and a search costs a fraction of a replacement that finds nothing.
  return name.search(UNSTORABLE) < 0 ? name : name.replace(UNSTORABLE, escapeUnit);
}

/** The inverse of `encodeName`. */
export function decodeName(stored: string): string {
  return stored.replace(ESCAPED, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
}

/**
 * Where the names that start with `prefix` are stored, in order. A range runs from `first` through all that
 * starts with `last`, which in SQL is below `last || x'ff'`.
 */
export function prefixRanges(prefix: string): { first: string; last: string }[] {
  const ranges = [{ first: encodeName(prefix), last: encodeName(prefix) }];
  // Half of a surrogate pair also starts the whole pairs, which sort elsewhere.
  if (/[\ud800-\udbff]$/.test(prefix)) {
    ranges.push({ first: encodeName(`${prefix}\udc00`), last: encodeName(`${prefix}\udfff`) });
  }
  return ranges;
}

function escapeUnit(unit: string): string {
  return (unit < "\ud7ff" ? "\x01" : "\ud7ff") + unit.charCodeAt(0).toString(16).padStart(4, "0");
}
