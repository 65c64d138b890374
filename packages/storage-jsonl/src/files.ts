import { ftruncateSync, lchownSync, mkdirSync, openSync, readSync, statSync, writeSync } from "node:fs";
import { open } from "node:fs/promises";
import { dirname } from "node:path";
import { StoreFailed } from "@keelson/session";

/** Only the owner may read or write. */
export const PRIVATE_FILE = 0o600;

/** Only the owner may enter. */
export const PRIVATE_DIRECTORY = 0o700;

const CHUNK_BYTES = 256 * 1024;
const FORBIDDEN: readonly unknown[] = ["EACCES", "EPERM", "ERR_ACCESS_DENIED"];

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

/**
 * Writes a part of a file over itself. After a sync has failed, in any process, the system may show bytes that it
 * never stored and no longer means to. A later sync covers only what has been written again.
 */
export function writeAgain(fd: number, start: number, end: number): void {
  const chunk = Buffer.allocUnsafe(Math.min(end - start, CHUNK_BYTES));
  for (let position = start; position < end; position += chunk.length) {
    const bytesRead = readSync(fd, chunk, 0, Math.min(chunk.length, end - position), position);
    writeAll(fd, chunk.subarray(0, bytesRead), position);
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

/** Syncs a directory and the names that lead to it. Any of its owner's may be new, and made by a process that died. */
export async function syncPath(directory: string): Promise<void> {
  await syncDirectory(directory);
  const { dev, uid } = statSync(directory);
  try {
    for (let child = directory; child !== dirname(child); child = dirname(child)) {
      if (statSync(child).uid !== uid || statSync(dirname(child)).dev !== dev) return;
      await syncDirectory(dirname(child));
    }
  } catch (error) {
    // One that this process may not read was not made for the store.
    if (!FORBIDDEN.includes(errorCode(error))) throw new StoreFailed(directory, error);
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
