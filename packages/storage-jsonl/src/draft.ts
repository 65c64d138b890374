import { renameSync, rmSync, statSync } from "node:fs";
import { type FileHandle, open, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { PRIVATE_FILE, writeAll } from "./files.ts";
import { encodeHeader, encodeLine, type Header, type Listed } from "./format.ts";
import { unlessInUse } from "./locks.ts";
import {
  DRAFT_EXTENSION,
  idOf,
  isShortened,
  pathsOfName,
  type SessionPaths,
  TAILS_EXTENSION,
} from "./names.ts";

const BATCH_BYTES = 256 * 1024;

/** A session file in the making, under a name that no reader looks at. */
export class Draft {
  readonly handle: FileHandle;
  size = 0;
  /** The `n` of the last line. */
  lineCount = 0;
  #batch: Buffer[] = [];
  #writtenBytes = 0;

  private constructor(handle: FileHandle) {
    this.handle = handle;
  }

  /**
   * Writes a file with `fill` and renames it over the session's, so that it appears whole or not at all. The
   * caller holds the lock, and afterwards syncs the directory and closes the handle.
   * @param place Calls `rename`, unless that would undo a removal, or replace a file that was put there meanwhile.
   */
  static async publish(
    paths: SessionPaths,
    header: Header,
    durable: boolean,
    fill?: (draft: Draft) => Promise<void>,
    place = (rename: () => void): unknown => rename(),
  ): Promise<Draft> {
    await rm(paths.draft, { force: true });
    const draft = new Draft(await open(paths.draft, "wx+", PRIVATE_FILE));
    try {
      draft.#add(encodeHeader(header));
      await fill?.(draft);
      draft.#flush();
      if (durable) await draft.handle.sync();
      await place(() => renameSync(paths.draft, paths.file));
      return draft;
    } catch (error) {
      await Promise.allSettled([draft.handle.close(), rm(paths.draft, { force: true })]);
      throw error;
    }
  }

  /** Adds a live record on a line of its own, and returns where its JSON starts. */
  keep(seq: number, write: string | Buffer): number {
    const line = encodeLine({ n: ++this.lineCount, seq, kept: true }, [write]);
    const offset = this.size + line.indexOf(0x09) + 1;
    this.#add(line);
    return offset;
  }

  /** Adds a commit with no writes. The first ends the snapshot. */
  mark(lastSeq: number, listed: Listed): void {
    // Nobody sees this line before all that precedes it is as safe as it will be.
    const synced = this.lineCount;
    this.#add(encodeLine({ n: ++this.lineCount, seq: lastSeq + 1, synced, ...listed }, []));
  }

  #add(line: Buffer): void {
    this.#batch.push(line);
    this.size += line.length;
    if (this.size - this.#writtenBytes >= BATCH_BYTES) this.#flush();
  }

  #flush(): void {
    writeAll(this.handle.fd, Buffer.concat(this.#batch), this.#writtenBytes);
    this.#batch = [];
    this.#writtenBytes = this.size;
  }
}

/**
 * Removes the drafts that killed writers left. That of a fork or an import may hold any session's text. Crash tails
 * that have no session go too, since power loss can keep one half of a delete.
 */
export async function removeLeftovers(directory: string): Promise<void> {
  for (const file of await readdir(directory)) {
    const extension = [DRAFT_EXTENSION, TAILS_EXTENSION].find((ending) => file.endsWith(ending));
    if (!extension) continue;
    const name = file.slice(0, -extension.length);
    if (!isShortened(name) && idOf(name) === undefined) continue;
    const paths = pathsOfName(directory, name);
    const isLeftover = () =>
      extension === DRAFT_EXTENSION || !statSync(paths.file, { throwIfNoEntry: false });
    // A session that has a file is not locked for this, which could refuse another process's open.
    if (!isLeftover()) continue;
    await unlessInUse(paths.lock, () => isLeftover() && rmSync(join(directory, file), { force: true }));
  }
}
