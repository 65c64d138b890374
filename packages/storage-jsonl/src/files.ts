import { ftruncateSync, lchownSync, mkdirSync, openSync, statSync, writeSync } from "node:fs";
import { open } from "node:fs/promises";
import { dirname } from "node:path";
import { StoreFailed } from "@keelson/session";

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

/** Makes a directory's list of names, or a file that is not open, survive power loss. */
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

/** Opens a private file, or makes it. What root makes goes to the directory's owner, who would be locked out. */
export function openOwn(path: string, flags: string): number {
  const fd = openSync(path, flags, PRIVATE_FILE);
  handOver(path);
  return fd;
}

/** Makes a private directory, unless it exists. Not its parent, which may be a store that has just been removed. */
export function makeOwnDirectory(path: string): void {
  try {
    mkdirSync(path, PRIVATE_DIRECTORY);
    handOver(path);
  } catch (error) {
    if (errorCode(error) !== "EEXIST") throw error;
  }
}

function handOver(path: string): void {
  if (process.geteuid?.() !== 0) return;
  try {
    const { uid, gid } = statSync(dirname(path));
    if (uid !== 0) lchownSync(path, uid, gid);
  } catch {
    // Some file systems have no owners.
  }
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
