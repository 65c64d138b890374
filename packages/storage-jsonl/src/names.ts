import { createHash } from "node:crypto";
import { join } from "node:path";

/** The ending of a session's file. */
export const EXTENSION = ".jsonl";

/** The ending of a file in the making. */
export const DRAFT_EXTENSION = ".draft";

/** The ending of a session's crash tails. */
export const TAILS_EXTENSION = ".tails";

/** With its ending, a name this long fits the 143 bytes of eCryptfs, the tightest file system in common use. */
const MAX_NAME_LENGTH = 128;
const HASH_LENGTH = 64;
const WINDOWS_DEVICE = /^(con|prn|aux|nul|com\d|lpt\d)$/;

/** The directory, within a store's, that holds the writers' locks and their log of the index. */
export const OWN_DIRECTORY = ".writers";

/** The files that belong to one session. */
export interface SessionPaths {
  readonly directory: string;
  /** The session's id as it is in the names of its files. */
  readonly name: string;
  readonly file: string;
  /** Where a new file is written before it takes the place of `file`. */
  readonly draft: string;
  /** Where crash tails are kept. */
  readonly tails: string;
  readonly lock: string;
}

/** Where a session's files are. */
export function sessionPaths(directory: string, id: string): SessionPaths {
  return pathsOfName(directory, nameOf(id));
}

/** Where the files are of the session that has this name. */
export function pathsOfName(directory: string, name: string): SessionPaths {
  return {
    directory,
    name,
    file: join(directory, name + EXTENSION),
    draft: join(directory, name + DRAFT_EXTENSION),
    tails: join(directory, name + TAILS_EXTENSION),
    // Lock files outlive their sessions, so their names must not give the id away.
    lock: join(directory, OWN_DIRECTORY, hash(name)),
  };
}

/** A lower-case ASCII name that no other id has, whatever the file system folds or normalises. */
export function nameOf(id: string): string {
  let name = id.replace(/^-|[^a-z0-9_-]/g, (unit) =>
    /[A-Z]/.test(unit) ? `+${unit.toLowerCase()}` : escapeUnit(unit),
  );
  if (WINDOWS_DEVICE.test(name)) name = escapeUnit(name) + name.slice(1);
  if (name.length <= MAX_NAME_LENGTH) return name;
  return `${name.slice(0, MAX_NAME_LENGTH - HASH_LENGTH - 1)}~${hash(name)}`;
}

/** Whether the name was cut short, so that only the file's header has the id. */
export function isShortened(name: string): boolean {
  return name.length === MAX_NAME_LENGTH && name.includes("~");
}

/** The id that has this name, unless the name was shortened or is not one of ours. */
export function idOf(name: string): string | undefined {
  const id = name.replace(/\+[a-z]|%[0-9a-f]{2}|%u[0-9a-f]{4}/g, (code) =>
    code.startsWith("+")
      ? code.slice(1).toUpperCase()
      : String.fromCharCode(Number.parseInt(code.replace(/%u?/, ""), 16)),
  );
  return id !== "" && nameOf(id) === name ? id : undefined;
}

function escapeUnit(text: string): string {
  const digits = text.charCodeAt(0).toString(16);
  return digits.length > 2 ? `%u${digits.padStart(4, "0")}` : `%${digits.padStart(2, "0")}`;
}

function hash(name: string): string {
  return createHash("sha256").update(name).digest("hex");
}
