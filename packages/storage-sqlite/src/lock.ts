// One writer for each session. A lock is the system's, on an open file, so it ends with its process, however that
// dies, and there is never a stale one to break. A session is locked by its number, which is never reused, and a new one
// before its row can be seen. If the lock file is deleted, two writers could each lock a file of their own, so every
// commit also names the `seq` that it follows, and the writer that is behind stores nothing.
import { closeSync, mkdirSync, openSync } from "node:fs";
import { join } from "node:path";
import { tryLock } from "fs-native-extensions";

/** The lock that guards the making of the store. Sessions are numbered from 1. */
export const CREATION_LOCK = 0;

/** The lock that is held while many sessions are being deleted. No session's number comes near it. */
export const PRUNE_LOCK = 2 ** 40;

/** Lets go of a lock. */
export type Release = () => void;

/**
 * Takes lock `number` of the store at `path`, unless it is held, even by this process. It dies with the process.
 *
 * A lock is one byte of an empty file beside the database, so sessions leave no files behind. It is not on the
 * database itself: closing any descriptor of that file drops the locks that SQLite holds on it.
 */
export function takeLock(path: string, number: number): Release | undefined {
  const { file, offset, length } = placeOf(lockPath(path), number);
  const descriptor = openSync(file, "a+", 0o600);
  let taken = false;
  try {
    taken = tryLock(descriptor, offset, length);
  } finally {
    if (!taken) closeSync(descriptor);
  }
  return taken ? () => closeSync(descriptor) : undefined;
}

/** The file, or on macOS the directory, that holds a store's locks. */
export function lockPath(path: string): string {
  return process.platform === "darwin" ? `${path}-locks` : `${path}-lock`;
}

function placeOf(file: string, number: number) {
  if (process.platform !== "darwin") return { file, offset: number, length: 1 };
  // On macOS the addon locks only whole files.
  mkdirSync(file, { recursive: true, mode: 0o700 });
  return { file: join(file, String(number)), offset: 0, length: 0 };
}
