// Read-only views. A page of a session, or a look at one that is being written, is a view of its own, so what was
// loaded for one is kept for the next. That is sound because a writer only adds lines to a file, and makes every other
// change in a new file. Only the names and places of records are kept, and no descriptor, so a delete leaves no content.
import { fstatSync, readSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { dirname } from "node:path";
import { SessionNotFound, SessionReadOnly, type Storage } from "@keelson/session";
import { errorCode, explain, syncDirectory, unlessMissing, writeAgain } from "./files.ts";
import { type Loaded, loadBesideWriter } from "./load.ts";
import { Reader } from "./reader.ts";
import { identify, isAt } from "./store-directory.ts";

/** A smaller file takes one read anyway. */
const MIN_FILE_BYTES = 256 * 1024;
/** What is kept of a file takes about a third of its size. The last one is kept however large it is. */
const MAX_TOTAL_FILE_BYTES = 128 * 1024 * 1024;
const KEEP_MS = 30_000;
/** Enough for the last line's checksum. */
const ENDING_BYTES = 64;
const CANNOT_WRITE: readonly unknown[] = ["ENOENT", "EACCES", "EPERM", "EROFS"];

/** One state of a file. */
interface Version {
  readonly identity: string;
  readonly size: number;
  readonly changedAt: bigint;
  readonly ending: Buffer;
}

interface Kept {
  readonly version: Version;
  readonly loaded: Loaded;
  /** While a view is open on it, it must not change. */
  openViews: number;
  expiry?: NodeJS.Timeout;
}

/** Opens the views of one store. */
export class Views {
  /** By file, the least recently opened first. */
  readonly #kept = new Map<string, Kept>();
  readonly #durable: boolean;

  constructor(durable: boolean) {
    this.#durable = durable;
  }

  async open(id: string, file: string): Promise<Storage> {
    const handle = await unlessMissing(open(file, "r"));
    if (!handle) throw new SessionNotFound(id);
    try {
      const kept = await this.#load(file, handle);
      let isOpen = true;
      return Object.assign(new Reader(file, handle, kept.loaded), {
        commit: () => Promise.reject(new SessionReadOnly(id)),
        sync: async () => {},
        confirm: async () => {
          if (this.#durable) await syncShown(file, handle, kept.loaded).catch(explain(dirname(file)));
        },
        close() {
          if (isOpen) kept.openViews--;
          isOpen = false;
          return handle.close();
        },
      });
    } catch (error) {
      await handle.close();
      throw error;
    }
  }

  close(): void {
    for (const file of this.#kept.keys()) this.#take(file);
  }

  /** What it gives counts one more open view. */
  async #load(file: string, handle: FileHandle): Promise<Kept> {
    const version = versionOf(handle.fd);
    let kept = this.#take(file);
    this.#makeRoom(version.size);
    if (kept && !leadsTo(kept.version, version, handle.fd)) kept = undefined;
    if (!kept || kept.version.size < version.size) {
      const earlier = kept?.openViews === 0 ? kept.loaded : undefined;
      kept = {
        version,
        loaded: await loadBesideWriter(file, handle, { size: version.size, earlier }),
        openViews: 0,
      };
    }
    kept.openViews++;
    const { goodBytes, needsNewline } = kept.loaded;
    // A last line that is not whole may yet be finished, or set aside.
    if (version.size >= MIN_FILE_BYTES && goodBytes === version.size && !needsNewline) this.#keep(file, kept);
    return kept;
  }

  #keep(file: string, kept: Kept): void {
    this.#take(file);
    this.#makeRoom(kept.version.size);
    kept.expiry = setTimeout(() => this.#take(file), KEEP_MS).unref();
    this.#kept.set(file, kept);
  }

  #take(file: string): Kept | undefined {
    const kept = this.#kept.get(file);
    clearTimeout(kept?.expiry);
    this.#kept.delete(file);
    return kept;
  }

  #makeRoom(fileBytes: number): void {
    if (fileBytes < MIN_FILE_BYTES) return;
    let total = fileBytes;
    for (const [file, { version }] of [...this.#kept].reverse()) {
      total += version.size;
      if (total > MAX_TOTAL_FILE_BYTES) this.#take(file);
    }
  }
}

/** Makes what a view shows survive power loss. Its writer may not have got that far, and may never. */
async function syncShown(file: string, handle: FileHandle, loaded: Loaded): Promise<void> {
  if (!loaded.isSynced) {
    const writable = await open(file, "r+").catch((error: unknown) => {
      if (!CANNOT_WRITE.includes(errorCode(error))) throw error;
    });
    try {
      // Another file under that name was synced before it got there.
      if (writable && isAt(file, identify(handle.fd)))
        writeAgain(writable.fd, loaded.unsureFrom ?? 0, loaded.goodBytes);
      await (writable ?? handle).datasync();
    } finally {
      await writable?.close();
    }
  }
  await syncDirectory(dirname(file));
}

function versionOf(fd: number): Version {
  const { dev, ino, birthtimeNs, ctimeNs, size } = fstatSync(fd, { bigint: true });
  // A new file may get the number of one that is gone.
  const identity = `${dev}/${ino}/${birthtimeNs}`;
  return { identity, size: Number(size), changedAt: ctimeNs, ending: endingAt(fd, Number(size)) };
}

/** Whether the file is as it was, or has only grown. A copy over it keeps its identity, and shows in its old ending. */
function leadsTo(before: Version, now: Version, fd: number): boolean {
  return (
    before.identity === now.identity &&
    (before.size < now.size || (before.size === now.size && before.changedAt === now.changedAt)) &&
    before.ending.equals(endingAt(fd, before.size))
  );
}

function endingAt(fd: number, size: number): Buffer {
  const ending = Buffer.alloc(Math.min(size, ENDING_BYTES));
  readSync(fd, ending, 0, ending.length, size - ending.length);
  return ending;
}
