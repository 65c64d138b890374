import { customAlphabet } from "nanoid";

const alphanumeric = customAlphabet("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", 21);

/** A random id for a session or an operation. It is safe in a URL, a file name and a command line. */
export function newId(): string {
  return alphanumeric();
}

let last = { timestamp: Number.NaN, start: "" };

/** A UUIDv7 for an entry or a usage row, which carries `timestamp` (Unix milliseconds). */
export function newEntryId(timestamp: number): string {
  // The ids of one commit have one time.
  if (timestamp !== last.timestamp)
    last = { timestamp, start: `${hex(timestamp / 2 ** 16, 8)}-${hex(timestamp % 2 ** 16, 4)}-7` };
  // A version 4 UUID has the same variant bits, and the platform makes those from a pool.
  return last.start + crypto.randomUUID().slice(15);
}

/** The timestamp that a UUIDv7 carries. */
export function entryIdTimestamp(id: string): number {
  return Number.parseInt(id.slice(0, 8) + id.slice(9, 13), 16);
}

function hex(value: number, digits: number): string {
  return (value >>> 0).toString(16).padStart(digits, "0");
}
