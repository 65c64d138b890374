// One writer for each session. A lock is the system's, on an open file, so it ends with its process, however that
// dies, and there is never a stale one to break. It has a file of its own, which is never replaced or removed: either
// would let two writers each lock a different file. A writer checks before each commit that nobody else has done so.
import { closeSync } from "node:fs";
import { dirname } from "node:path";
import { SessionInUse } from "@keelson/session";
import { makeOwnDirectory, openOwn } from "./files.ts";
import { type Identity, identify } from "./store-directory.ts";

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
