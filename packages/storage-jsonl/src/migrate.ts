// From format 1 to 2. The store changes format in one step: `.locks` becomes a file, where it was a directory.
//
// Keelson 0.1.0 needs that directory to open a session for writing, so from then on it can open none. Nothing could
// stop it from adding to a file that it already has open, so each of its lock files leaves only under that lock, and
// the migration is refused while one is held. They are moved to this format's directory, and not removed: a process
// that has opened one and is yet to lock it then contends for the very lock that the new writers take. Until the file
// is made, the store is whole in format 1, since 0.1.0 makes lock files as it needs them. No session's file is touched:
// the index gives one of format 1 its due rows, and its first writer stores them.
import { closeSync, openSync, readFileSync, renameSync, writeSync } from "node:fs";
import { readdir, rmdir } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { FormatTooNew, MigrationNeeded } from "@keelson/session";
import { errorCode, makeOwnDirectory, openOwn, syncPath } from "./files.ts";
import { FORMAT } from "./format.ts";
import { loadLocks } from "./locks.ts";
import { OWN_DIRECTORY } from "./names.ts";

const MARK = ".locks";
const MAX_TRIES = 20;
const RETRY_MS = 10;
/** How a step fails if another process has migrated the store, or has taken a lock, meanwhile. */
const OVERTAKEN: readonly unknown[] = ["ENOENT", "ENOTDIR", "ENOTEMPTY", "EEXIST"];

/**
 * Whether the store is marked as of this format. One that nobody has written to is not.
 * @throws FormatTooNew
 */
export function isMigrated(root: string): boolean {
  try {
    // A kill may leave the file empty.
    const format = Number(/"format":(\d+)/.exec(readFileSync(join(root, MARK), "utf8"))?.[1] ?? FORMAT);
    if (format > FORMAT) throw new FormatTooNew(root, format, FORMAT);
    return true;
  } catch (error) {
    if (errorCode(error) === "ENOENT" || errorCode(error) === "EISDIR") return false;
    throw error;
  }
}

/**
 * Readies a store for writing. Any number of processes may call it at once.
 * @param checkPlace Throws if the store has gone.
 * @throws MigrationNeeded while Keelson 0.1.0 has a session open for writing.
 */
export async function migrate(root: string, durable: boolean, checkPlace: () => void): Promise<void> {
  const mark = join(root, MARK);
  for (let tries = 0; !isMigrated(root); tries++) {
    checkPlace();
    await moveOldLocks(root, mark).catch(unlessOvertaken);
    try {
      const fd = openOwn(mark, "wx");
      try {
        writeSync(fd, `${JSON.stringify({ keelson: "store", format: FORMAT })}\n`);
      } finally {
        closeSync(fd);
      }
    } catch (error) {
      if (tries >= MAX_TRIES) throw error;
      unlessOvertaken(error);
    }
  }
  // Also if the mark was there, since whoever made it, or the store, may have died before this.
  if (durable) await syncPath(root);
}

async function moveOldLocks(root: string, directory: string): Promise<void> {
  const { tryLock } = await loadLocks();
  const names = await readdir(directory);
  const underLock = async (name: string, work: (path: string) => void) => {
    const path = join(directory, name);
    // Another process that migrates holds each lock for an instant too.
    for (let tries = 0; tries <= MAX_TRIES; tries++, await setTimeout(RETRY_MS)) {
      const fd = openSync(path, "r+");
      try {
        if (tryLock(fd)) return work(path);
      } finally {
        closeSync(fd);
      }
    }
    throw new MigrationNeeded(root, "and one of its sessions is open for writing");
  };
  // All are tried first, so that a refusal changes nothing.
  for (const name of names) await underLock(name, () => {}).catch(unlessOvertaken);
  makeOwnDirectory(join(root, OWN_DIRECTORY));
  for (const name of names) {
    await underLock(name, (path) => renameSync(path, join(root, OWN_DIRECTORY, name))).catch(unlessOvertaken);
  }
  await rmdir(directory);
}

function unlessOvertaken(error: unknown): void {
  if (!OVERTAKEN.includes(errorCode(error))) throw error;
}
