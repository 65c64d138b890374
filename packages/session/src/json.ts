import { errorMessage, InvalidInput } from "./errors.ts";
import { refuseLossy, spellOutLossy } from "./json-replacers.ts";

/** Anything that JSON can hold. */
export type JsonValue = null | boolean | number | string | readonly JsonValue[] | JsonObject;

/** A JSON object. */
export type JsonObject = { readonly [key: string]: JsonValue };

const MAX_BYTES = 64 * 1024 * 1024;
const MAX_DEPTH = 256;
/** An escape takes at most six bytes. */
const SURE_TO_FIT = MAX_BYTES / 6;
/** One such character makes its whole text take two bytes for each. V8 knows without a search when there is none. */
const WIDE = /[\u0100-\uffff]/;
/** Ids and names are most of the texts, and are not worth that test. */
const SHORT_CHARS = 40;

/** Whether JSON data is an object. */
export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * Where outside data enters: returns a frozen copy of `input` as it would read back from disk.
 * @param what Names the data in the error, such as "The message".
 * @throws InvalidInput if JSON would lose some of it, or it is over 64 MiB or nests over 256 deep.
 */
export function toJson<T>(input: T, what: string): T {
  return copyAsJson(input, what, refuseLossy);
}

/**
 * As `toJson`, for the result of work that is done, which a refusal would lose. A Map becomes its entries, a Set its
 * items, an Error its name and message, and a BigInt or NaN its text.
 */
export function spellOutJson(input: unknown, what: string): JsonValue {
  return copyAsJson(input as JsonValue, what, spellOutLossy);
}

function copyAsJson<T>(input: T, what: string, replacer: typeof refuseLossy): T {
  if (typeof input === "string" && input.length < SURE_TO_FIT) return input;
  let text: string | undefined;
  try {
    const plain = copyPlain(input, MAX_DEPTH, { chars: SURE_TO_FIT });
    if (plain !== undefined) return plain as T;
    text = JSON.stringify(input, replacer);
  } catch (cause) {
    const reason = errorMessage(cause).split("\n")[0];
    throw new InvalidInput(`${what} cannot be stored as JSON (${reason}). Pass plain JSON data.`, { cause });
  }
  if (text === undefined)
    throw new InvalidInput(`${what} is ${typeof input}. Pass plain JSON data, or null.`);
  // A UTF-16 unit takes at most three bytes, so short text needs no count.
  if (text.length * 3 > MAX_BYTES && new TextEncoder().encode(text).length > MAX_BYTES) {
    throw new InvalidInput(`${what} is over 64 MiB. Store it elsewhere and pass a reference to it.`);
  }
  const copy: T = JSON.parse(text);
  if (!freezeWithin(copy, MAX_DEPTH)) {
    throw new InvalidInput(`${what} is nested over ${MAX_DEPTH} levels deep. Flatten it.`);
  }
  return copy;
}

/**
 * A frozen copy of data that JSON would give back as it is, made in a fraction of the time.
 * @returns Undefined for anything else, and for what may be too large or too deep. JSON itself then decides.
 */
function copyPlain(data: unknown, depth: number, room: { chars: number }): JsonValue | undefined {
  // No number takes more than the six bytes of four characters.
  room.chars -= typeof data === "string" ? data.length + 5 : 5;
  if (room.chars < 0) return undefined;
  // A part of a longer text keeps the whole alive, which a part of this new one does not.
  if (typeof data === "string") return ` ${data}`.slice(1);
  // Adding turns -0 into 0, as JSON does.
  if (typeof data === "number") return Number.isFinite(data) ? data + 0 : undefined;
  if (data === null || typeof data === "boolean") return data;
  if (typeof data !== "object" || depth === 0 || "toJSON" in data) return undefined;
  if (Array.isArray(data)) {
    const items: JsonValue[] = [];
    for (let index = 0; index < data.length; index++) {
      const item = copyPlain(data[index], depth - 1, room);
      if (item === undefined) return undefined;
      items.push(item);
    }
    return Object.freeze(items);
  }
  if (Object.getPrototypeOf(data) !== Object.prototype) return undefined;
  const fields: Record<string, JsonValue> = {};
  for (const key of Object.keys(data)) {
    const given = (data as Record<string, unknown>)[key];
    if (given === undefined) continue;
    room.chars -= key.length;
    const field = copyPlain(given, depth - 1, room);
    if (field === undefined || key === "__proto__") return undefined;
    fields[key] = field;
  }
  return Object.freeze(fields);
}

/** About how many bytes some JSON data takes in memory. It costs one step for each value, however long its text. */
export function jsonSize(data: unknown): number {
  if (typeof data === "string")
    return data.length * (data.length > SHORT_CHARS && WIDE.test(data) ? 2 : 1) + 3;
  if (typeof data !== "object" || data === null) return 8;
  let size = 2;
  if (Array.isArray(data)) for (const item of data) size += jsonSize(item);
  else for (const key in data) size += key.length + 3 + jsonSize((data as JsonObject)[key]);
  return size;
}

/** A size as an error message gives it. */
export function formatBytes(bytes: number): string {
  const [unit, name] = bytes < 1024 * 1024 ? [1024, "KiB"] : [1024 * 1024, "MiB"];
  return `${Math.ceil((bytes / unit) * 10) / 10} ${name}`;
}

/** Freezes, in place, data that nobody else holds, such as the result of `JSON.parse`. */
export function deepFreeze<T>(data: T): T {
  freezeWithin(data, Number.POSITIVE_INFINITY);
  return data;
}

function freezeWithin(data: unknown, depth: number): boolean {
  if (typeof data !== "object" || data === null || Object.isFrozen(data)) return true;
  if (depth === 0) return false;
  for (const child of Object.values(data)) if (!freezeWithin(child, depth - 1)) return false;
  Object.freeze(data);
  return true;
}

/**
 * Readies a record that Keelson built for sharing: frozen, and without the `undefined` fields that JSON
 * would drop. Parts that are frozen already are shared, not copied.
 */
export function frozen<T>(record: T): T {
  if (typeof record !== "object" || record === null || Object.isFrozen(record)) return record;
  if (Array.isArray(record)) return Object.freeze(record.map(frozen)) as T;
  const copy: Partial<T> = {};
  for (const key in record) {
    const field = record[key];
    if (field === undefined) continue;
    const value = typeof field === "object" ? frozen(field) : field;
    // Assigning to `__proto__` would set the copy's prototype, and lose the field.
    if (key === "__proto__") Object.defineProperty(copy, key, { value, enumerable: true });
    else copy[key] = value;
  }
  return Object.freeze(copy) as T;
}
