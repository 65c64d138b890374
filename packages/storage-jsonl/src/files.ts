import { closeSync, ftruncateSync, mkdirSync, openSync, writeSync } from "node:fs";
import { open } from "node:fs/promises";
import { dirname } from "node:path";
import { SessionInUse, StoreFailed } from "@keelson/session";
import { type Identity, identify } from "./store-directory.ts";

/** Only the owner may read or write. */
export const PRIVATE_FILE = 0o600;

/** Only the owner may enter. */
export const PRIVATE_DIRECTORY = 0o700;

/** The system's code for an error, such as `ENOENT`. */
export function errorCode(error: unknown): unknown {
  return error instanceof Error && "code" in error ? error.code : undefined;
}

/** Resolves to `undefined` where the call fails because its file is not there. */
export async function unlessMissing<T>(call: Promise<T>): Promise<T | undefined> {
  try {
    return await call;
  } catch (error) {
    if (errorCode(error) === "ENOENT") return undefined;
    throw error;
  }
}

/** Writes every byte or throws. It blocks, since a write to the page cache costs less than a thread hop. */
export function writeAll(fd: number, bytes: Buffer, position: number): void {
  for (let done = 0; done < bytes.length; ) {
    done += writeSync(fd, bytes, done, bytes.length - done, position + done);
  }
}

/** Adds a line to a file of `size` bytes, and takes back the part that was written if the rest fails. */
export function appendWhole(fd: number, line: Buffer, size: number): void {
  try {
    writeAll(fd, line, size);
  } catch (error) {
    try {
      ftruncateSync(fd, size);
    } catch {
      // The next open sets the torn line aside.
    }
    throw error;
  }
}

/** Makes a directory's list of names survive power loss. */
export async function syncDirectory(directory: string): Promise<void> {
  // Windows has no such call.
  if (process.platform === "win32") return;
  const handle = await open(directory, "r");
  try {
    await handle.sync();
  } finally {
    await handle.close();
  }
}

/** A session's writer lock. */
export interface Lock {
  readonly identity: Identity;
  release(): void;
}

/**
 * Takes a session's writer lock. The lock has a file of its own, which is
 * never renamed or removed: either would let two writers each lock a different file.
 * @throws SessionInUse
 */
export async function lockSession(path: string, id: string): Promise<Lock> {
  return takeLock(await import("fs-native-extensions"), path, id);
}

/** Runs `work` under a session's lock, unless it has a writer. It is one step, so no open in this process meets it. */
export async function unlessInUse(path: string, work: () => void): Promise<void> {
  const addon = await import("fs-native-extensions");
  let lock: Lock | undefined;
  try {
    lock = takeLock(addon, path, "");
    work();
  } catch (error) {
    if (!(error instanceof SessionInUse)) throw error;
  } finally {
    lock?.release();
  }
}

function takeLock({ tryLock }: { tryLock(fd: number): boolean }, path: string, id: string): Lock {
  try {
    // Not recursive, which would make a store again that has just been removed.
    mkdirSync(dirname(path), PRIVATE_DIRECTORY);
  } catch (error) {
    if (errorCode(error) !== "EEXIST") throw error;
  }
  const fd = openSync(path, "a+", PRIVATE_FILE);
  try {
    if (!tryLock(fd)) throw new SessionInUse(id);
  } catch (error) {
    closeSync(fd);
    throw error;
  }
  return { identity: identify(fd), release: () => closeSync(fd) };
}

/** A handler that throws what the system refused as a `StoreFailed`, and any other error as it is. */
export function explain(path: string): (error: unknown) => never {
  return (error) => {
    // A failure to read an import's source is not the store's.
    const ours =
      error instanceof Error &&
      "syscall" in error &&
      (!("path" in error) || String(error.path).startsWith(path));
    throw ours ? new StoreFailed(path, error) : error;
  };
}
