// One writer for each session. A lock is the system's, on an open file, so it ends with its process, however that
// dies, and there is never a stale one to break. It has a file of its own, which is never replaced or removed: either
// would let two writers each lock a different file. A writer checks before each commit that nobody else has done so.
import { closeSync, openSync } from "node:fs";
import { basename, dirname } from "node:path";
import { setTimeout } from "node:timers/promises";
import { SessionInUse, StoreFailed } from "@keelson/session";
import { errorCode, makeOwnDirectory, openOwn } from "./files.ts";
import { type Identity, identify } from "./store-directory.ts";

const LOCK_LIMIT_MS = 60_000;

/** A lock that is held. */
export interface Lock {
  readonly identity: Identity;
  release(): void;
}

let addon: Promise<typeof import("fs-native-extensions")> | undefined;

/** The native addon, which is loaded on first use. */
export function loadLocks() {
  addon ??= import("fs-native-extensions");
  return addon;
}

/**
 * Takes a session's writer lock.
 * @throws SessionInUse
 */
export async function lockSession(path: string, id: string): Promise<Lock> {
  const lock = takeLock(await loadLocks(), path);
  if (!lock) throw new SessionInUse(id);
  return lock;
}

/** Runs `work` under a session's lock, unless it has a writer. It is one step, so no open in this process meets it. */
export async function unlessInUse(path: string, work: () => void): Promise<void> {
  const lock = takeLock(await loadLocks(), path);
  try {
    if (lock) work();
  } finally {
    lock?.release();
  }
}

/**
 * Waits for the lock of one of the store's logs, which readers share, and holds it until `work` is done. Work that
 * gives no promise is one step with the locking, so nothing else in this process meets the lock.
 */
export async function underLock<T>(
  path: string,
  mode: "read" | "write",
  work: () => T | Promise<T>,
): Promise<T> {
  const { tryLock } = await loadLocks();
  for (
    const deadline = performance.now() + LOCK_LIMIT_MS;
    performance.now() < deadline;
    await setTimeout(1)
  ) {
    const fd = openLogLock(path, mode);
    try {
      if (fd !== undefined && !tryLock(fd, { shared: mode === "read" })) continue;
      const result = work();
      return result instanceof Promise ? await result : result;
    } finally {
      if (fd !== undefined) closeSync(fd);
    }
  }
  const cause = new Error(`another process has held its ${basename(path)} for a minute`);
  throw new StoreFailed(dirname(dirname(path)), cause, "End that process or let it go on, then try again.");
}

/** A reader makes nothing. If it finds no lock, nobody has written to the log. */
function openLogLock(path: string, mode: "read" | "write"): number | undefined {
  try {
    return openSync(path, mode === "read" ? "r" : "r+");
  } catch (error) {
    if (errorCode(error) !== "ENOENT") throw error;
    if (mode === "read") return undefined;
    makeOwnDirectory(dirname(path));
    return openOwn(path, "a+");
  }
}

function takeLock({ tryLock }: { tryLock(fd: number): boolean }, path: string): Lock | undefined {
  makeOwnDirectory(dirname(path));
  const fd = openOwn(path, "a+");
  let lock: Lock | undefined;
  try {
    if (tryLock(fd)) lock = { identity: identify(fd), release: () => closeSync(fd) };
    return lock;
  } finally {
    if (!lock) closeSync(fd);
  }
}
