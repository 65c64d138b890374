import { customAlphabet } from "nanoid";

const alphanumeric = customAlphabet("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", 21);

/** A random id for a session or an operation. It is safe in a URL, a file name and a command line. */
export function newId(): string {
  return alphanumeric();
}

/** A UUIDv7 for an entry or a usage row, which carries `timestamp` (Unix milliseconds). */
export function newEntryId(timestamp: number): string {
  // A version 4 UUID has the same variant bits, and the platform makes those from a pool.
  const time = Math.floor(timestamp).toString(16).padStart(12, "0");
  return `${time.slice(0, 8)}-${time.slice(8)}-7${crypto.randomUUID().slice(15)}`;
}

/** The timestamp that a UUIDv7 carries. */
export function entryIdTimestamp(id: string): number {
  return Number.parseInt(id.slice(0, 8) + id.slice(9, 13), 16);
}
