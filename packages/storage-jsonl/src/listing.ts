import { closeSync, type Dir, type Dirent, fstatSync, opendirSync, openSync, readSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import {
  compareKeys,
  FormatTooNew,
  type SessionInfo,
  type SessionQuery,
  StoreCorrupt,
} from "@keelson/session";
import { inBursts } from "./bursts.ts";
import { errorCode } from "./files.ts";
import { decodeEnvelope, decodeHeader, type Envelope, type Header } from "./format.ts";
import { type Line, readLines, splitLines } from "./lines.ts";
import { EXTENSION, idOf, isShortened, nameOf } from "./names.ts";

const PEEK_BYTES = 1024;
/** Files are read with blocking calls, and the rest of the process gets a turn after this many. */
const FILES_PER_BURST = 32;
const UNREADABLE: readonly unknown[] = ["EACCES", "EPERM", "EIO", "ELOOP", "EISDIR"];

/** Lists sessions from their file names and the two ends of each file. */
export async function listSessions(directory: string, query: SessionQuery): Promise<SessionInfo[]> {
  const { pending, prefix = "", limit = Number.POSITIVE_INFINITY, cursor } = query;
  const candidates: { id: string; file: string }[] = [];
  for (const name of await sessionNames(directory)) {
    const file = join(directory, name + EXTENSION);
    const id = await idOfFile(file, name);
    if (id?.startsWith(prefix) && (cursor === undefined || compareKeys(id, cursor) > 0)) {
      candidates.push({ id, file });
    }
  }
  candidates.sort((a, b) => compareKeys(a.id, b.id));

  const found: SessionInfo[] = [];
  for (const [index, { id, file }] of candidates.entries()) {
    if (found.length >= limit) break;
    if (index % FILES_PER_BURST === 0) await setImmediate();
    const info = await describe(id, file);
    if (info && (pending === undefined || info.pending === pending)) found.push(info);
  }
  return found;
}

/** The names, without their ending, of the files that may be sessions. */
export async function sessionNames(directory: string): Promise<string[]> {
  const names: string[] = [];
  // One `readdir` of a large store would hold the event loop for as long as it takes to make all the names.
  const listing = opendirSync(directory, { bufferSize: 512 });
  try {
    for await (const items of inBursts(itemsOf(listing))) {
      for (const item of items) {
        if (item.name.endsWith(EXTENSION) && (item.isFile() || item.isSymbolicLink()))
          names.push(item.name.slice(0, -EXTENSION.length));
      }
    }
  } finally {
    listing.closeSync();
  }
  return names;
}

function* itemsOf(listing: Dir): Iterable<Dirent> {
  for (let item = listing.readSync(); item; item = listing.readSync()) yield item;
}

/** Whether a failure is about one file. Any other, such as too many open files, is the whole store's. */
export function isUnreadable(error: unknown): boolean {
  return (
    error instanceof StoreCorrupt || error instanceof FormatTooNew || UNREADABLE.includes(errorCode(error))
  );
}

/** The id of the session in a file, if it can be told. */
export async function idOfFile(file: string, name: string): Promise<string | undefined> {
  if (!isShortened(name)) return idOf(name);
  const id = await peek(file, undefined, (header) => header.id);
  return id !== undefined && nameOf(id) === name ? id : undefined;
}

/** What a listing says of a session, unless its file is gone. */
export function describe(id: string, file: string): Promise<SessionInfo | undefined> {
  // Nobody can say that an unreadable session is finished. As pending, it gets opened and its fault is reported.
  return peek(file, { id, createdAt: 0, pending: true }, ({ createdAt }, fd, size) => ({
    id,
    createdAt,
    pending: readPending(fd, size),
  }));
}

/** Reads from a file that has a good header. Resolves to `undefined` if the file is gone. */
async function peek<T>(
  file: string,
  ifUnreadable: T,
  read: (header: Header, fd: number, size: number) => T,
): Promise<T | undefined> {
  let fd: number | undefined;
  try {
    fd = openSync(file, "r");
    const { size } = fstatSync(fd);
    let first: Line | undefined;
    for await ([first] of readLines(fd, size, PEEK_BYTES)) if (first) break;
    return read(decodeHeader(file, first), fd, size);
  } catch (error) {
    if (errorCode(error) === "ENOENT") return undefined;
    if (isUnreadable(error)) return ifUnreadable;
    throw error;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** Reads back from the end, only as far as a crash could have spoiled, to the line that an open would stop at. */
function readPending(fd: number, size: number): boolean {
  for (let windowBytes = PEEK_BYTES; ; windowBytes *= 8) {
    const start = Math.max(0, size - windowBytes);
    const window = Buffer.allocUnsafe(size - start);
    const bytesRead = readSync(fd, window, 0, window.length, start);
    const lines: Line[] = [];
    splitLines(window.subarray(0, bytesRead), start, 1, lines);

    let last: Envelope | undefined;
    let synced = 0;
    // The first line is the header, or one that the window cut.
    for (const { bytes } of lines.slice(1).reverse()) {
      const envelope = decodeEnvelope(bytes);
      last = envelope && (last ?? envelope);
      if (!envelope) continue;
      // The file ends inside its snapshot, so it is damaged.
      if (last?.kept) return true;
      // A writer that never syncs promises nothing about power loss, so its last line is taken at its word.
      synced = Math.max(synced, envelope.synced ?? envelope.n);
      if (synced >= envelope.n - 1) return last?.pending === true;
    }
    if (start === 0) return last?.pending === true;
  }
}
