import { closeSync, type Dir, type Dirent, fstatSync, opendirSync, openSync, readSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import {
  type BareSessionInfo,
  compareKeys,
  FormatTooNew,
  isByActivity,
  type ListQuery,
  type SessionInfo,
  StoreCorrupt,
  selectSessions,
  takesId,
  takesSession,
  unreadableSession,
} from "@keelson/session";
import { inBursts } from "./bursts.ts";
import { errorCode } from "./files.ts";
import {
  decodeEnvelope,
  decodeHeader,
  type Envelope,
  FORMAT,
  type Listed,
  type StoredHeader,
} from "./format.ts";
import { type Line, readLines, splitLines } from "./lines.ts";
import { EXTENSION, idOf, isShortened, nameOf } from "./names.ts";

const PEEK_BYTES = 1024;
/** Files are read with blocking calls, and the rest of the process gets a turn after this many. */
const FILES_PER_BURST = 32;
const UNREADABLE: readonly unknown[] = ["EACCES", "EPERM", "EIO", "ELOOP", "EISDIR"];

/**
 * Lists sessions from their file names and the two ends of each file.
 * @param readFormat1 Gives what the ends of a file of format 1 do not say. It is called only if there is one.
 */
export async function listSessions(
  directory: string,
  query: ListQuery,
  readFormat1: () => Promise<(name: string) => Listed | undefined>,
): Promise<SessionInfo[]> {
  const found: SessionInfo[] = [];
  let ofFormat1: Awaited<ReturnType<typeof readFormat1>> | undefined;
  for await (const { name, seen } of describeAll(directory, query)) {
    if (seen.isOld) ofFormat1 ??= await readFormat1();
    // An old file that the index does not know has been rewritten meanwhile.
    const listed = seen.isOld
      ? (ofFormat1?.(name) ?? (await describe(seen.bare.id, join(directory, name + EXTENSION)))?.listed)
      : seen.listed;
    const info = listed ? { ...seen.bare, ...listed } : unreadableSession(seen.bare);
    if (takesSession(query, info)) found.push(info);
    if (found.length === query.limit && !isByActivity(query)) break;
  }
  return selectSessions(found, query);
}

/** What a store of format 1 can list, which has no index to ask. */
export async function listBare(directory: string, query: ListQuery): Promise<BareSessionInfo[]> {
  const found: BareSessionInfo[] = [];
  for await (const { seen } of describeAll(directory, query)) {
    if (found.length === query.limit) break;
    found.push(seen.bare);
  }
  return found;
}

/** The sessions that a query's `prefix`, `cursor` and `pending` take, in order of id. */
async function* describeAll(directory: string, query: ListQuery) {
  const candidates: { id: string; name: string; file: string }[] = [];
  for (const name of await sessionNames(directory)) {
    const file = join(directory, name + EXTENSION);
    const id = await idOfFile(file, name);
    if (id !== undefined && takesId(query, id)) candidates.push({ id, name, file });
  }
  candidates.sort((a, b) => compareKeys(a.id, b.id));
  for (const [index, { id, name, file }] of candidates.entries()) {
    if (index % FILES_PER_BURST === 0) await setImmediate();
    const seen = await describe(id, file);
    if (seen && (query.pending ?? seen.bare.pending) === seen.bare.pending) yield { name, seen };
  }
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

/** What the two ends of a file say. */
interface Seen {
  readonly bare: BareSessionInfo;
  /** Absent if the file is damaged or old. */
  readonly listed?: Listed;
  /** It has format 1. */
  readonly isOld?: boolean;
}

/** What a listing says of a session, unless its file is gone. */
export function describe(id: string, file: string): Promise<Seen | undefined> {
  // Nobody can say that an unreadable session is finished. As pending, it gets opened and its fault is reported.
  return peek<Seen>(
    file,
    { bare: { id, createdAt: 0, pending: true } },
    ({ createdAt, format }, fd, size) => {
      const last = readLastEnvelope(fd, size);
      // The file ends inside its snapshot, so it is damaged.
      if (last?.kept) return { bare: { id, createdAt, pending: true } };
      const { pending = false, status = "idle", lastRunFailed = false, activeAt = createdAt } = last ?? {};
      const bare = { id, createdAt, pending };
      return format < FORMAT
        ? { bare, isOld: true }
        : { bare, listed: { pending, status, lastRunFailed, activeAt } };
    },
  );
}

/** Reads from a file that has a good header. Resolves to `undefined` if the file is gone. */
async function peek<T>(
  file: string,
  ifUnreadable: T,
  read: (header: StoredHeader, fd: number, size: number) => T,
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
function readLastEnvelope(fd: number, size: number): Envelope | undefined {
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
      if (last?.kept) return last;
      // A writer that never syncs promises nothing about power loss, so its last line is taken at its word.
      synced = Math.max(synced, envelope.synced ?? envelope.n);
      if (synced >= envelope.n - 1) return last;
    }
    if (start === 0) return last;
  }
}
