import { customAlphabet } from "nanoid";
import { v7 } from "uuid";

const alphanumeric = customAlphabet("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", 21);

/** A random id for a session or an operation. It is safe in a URL, a file name and a command line. */
export function newId(): string {
  return alphanumeric();
}

/** A UUIDv7 for an entry or a usage row, which carries `timestamp` (Unix milliseconds). */
export function newEntryId(timestamp: number): string {
  return v7({ msecs: timestamp });
}

/** The timestamp that a UUIDv7 carries. */
export function entryIdTimestamp(id: string): number {
  return Number.parseInt(id.slice(0, 8) + id.slice(9, 13), 16);
}
