import { closeSync, openSync } from "node:fs";
import { tryLock, unlock } from "fs-native-extensions";
import { Rebuilding, StoreBusy } from "./errors.ts";

type Range = readonly [offset: number, length: number];

// In the database. The first is SQLite's SHARED lock, and the others are the bytes that follow it.
const IN_USE: Range = [0x40000002, 510];
const GATE: Range = [0x40000200, 1];
const MEMBER: Range = [0x40000201, 1];
const REBUILD: Range = [0x40000202, 1];
// In the log's index, all SQLite's: sqlite.org/walformat.html.
const CHECKPOINT: Range = [121, 1];
const READ_MARK_0: Range = [123, 1];
const INDEX_IN_USE: Range = [128, 1];

/** How a caller passes the gate: beside other readers, or alone. */
export type Access = "shared" | "exclusive";

/**
 * Locks that keep a store safe when SQLite's are lost. SQLite takes POSIX locks, and a process loses all of those on
 * a file when any of its threads closes any descriptor of it, as a tool does that reads the folder. These are Linux's
 * open-file-description locks, which last until their own descriptor closes.
 *
 * They are safe with none of SQLite's held, because each of SQLite's has a stand-in:
 *
 * - Whatever changes the files passes the gate alone: a write, a checkpoint, an open, which may rebuild the log's
 *   index, and a close, which may remove the log. A read starts inside it, beside other reads.
 * - An open store holds the two locks by which SQLite tells that a file is in use. So no program takes itself for
 *   the last user and removes the log, or for the first and resets the index.
 * - A read or a view outlasts its turn at the gate, so it holds read mark 0, which a checkpoint needs to copy any page into
 *   the database. It takes the mark inside the gate, where no checkpoint is under way. The database then stays as it
 *   is. So does the part of the log that the view reads, since a log is reused only once all of it has been copied.
 *
 * The locks are on the store's own files, so deleting another file cannot part two processes.
 */
export class Gate {
  readonly database: Lockable;
  readonly #path: string;
  #index: Lockable | undefined;
  #views = 0;
  #rebuilding = false;

  /** Windows does not lose locks, and on macOS the addon cannot lock a part of a file. */
  static open(path: string): Gate | undefined {
    return process.platform === "linux" ? new Gate(path) : undefined;
  }

  private constructor(path: string) {
    this.#path = path;
    this.database = new Lockable(path);
  }

  /** Whether another repo, in any process, has this database open. */
  get hasMembers(): boolean {
    return this.database.isHeld(MEMBER, "exclusive");
  }

  /** Whether a view, in any process, keeps the log from being copied into the database. */
  get hasViews(): boolean {
    return this.#views > 0 || this.#index?.isHeld(READ_MARK_0, "exclusive") === true;
  }

  /** Runs `work` inside the gate. It throws what `whenFree` waits out if somebody is in the way. */
  pass<T>(access: Access, work: () => T): T {
    this.#enter(access);
    try {
      return work();
    } finally {
      this.database.release(GATE);
    }
  }

  /** Keeps the gate for a rebuild, until the function that it returns is called. */
  shut(): () => void {
    this.#enter("exclusive");
    // Only others' waiting depends on this lock. If a look at it is in the way, they wait as for any transaction.
    this.database.take(REBUILD, "exclusive");
    this.#rebuilding = true;
    return () => {
      this.#rebuilding = false;
      this.database.release(REBUILD);
      this.database.release(GATE);
    };
  }

  /** Before `join`: runs `work` while no other program is folding the log in, as the last to close the store does. */
  whileInUse<T>(work: () => T): T {
    if (!this.database.take(IN_USE, "shared")) throw new StoreBusy(this.#path);
    try {
      return work();
    } finally {
      this.database.release(IN_USE);
    }
  }

  /** Marks the store as in use, from inside the gate, once SQLite has opened the log and its index. */
  join(index: Lockable): void {
    this.#index = index;
    const joined =
      this.database.take(IN_USE, "shared") &&
      this.database.take(MEMBER, "shared") &&
      index.take(INDEX_IN_USE, "shared");
    if (!joined) throw new StoreBusy(this.#path);
  }

  /** Lets SQLite's close, later in the same turn at the gate, fold the log in if nobody else uses the store. */
  leave(): void {
    this.database.release(IN_USE);
    this.database.release(MEMBER);
    this.#index?.release(INDEX_IN_USE);
  }

  /** Protects a view that is about to start, from inside the gate, until the function that it returns is called. */
  holdView(): () => void {
    if (!this.#index?.take(READ_MARK_0, "shared")) throw new StoreBusy(this.#path);
    this.#views++;
    return () => {
      if (--this.#views === 0) this.#index?.release(READ_MARK_0);
    };
  }

  close(): void {
    this.#index?.close();
    this.#index = undefined;
    this.database.close();
  }

  #enter(access: Access): void {
    // A descriptor's own lock is never in its way.
    if (this.#rebuilding) throw new Rebuilding();
    if (this.database.take(GATE, access)) return;
    throw this.database.isHeld(REBUILD, "shared") ? new Rebuilding() : new StoreBusy(this.#path);
  }
}

/** Whether any program has this index of a log open. */
export function isInUse(index: Lockable): boolean {
  return index.isHeld(INDEX_IN_USE, "exclusive");
}

/** Whether a program that does not know the gate is in a checkpoint. */
export function isInCheckpoint(index: Lockable): boolean {
  return index.isHeld(CHECKPOINT, "shared");
}

/** A descriptor of one of SQLite's files, to hold locks with. */
export class Lockable {
  readonly descriptor: number;
  readonly writable: boolean = true;

  constructor(path: string) {
    try {
      this.descriptor = openSync(path, "r+");
    } catch {
      // SQLite also settles for reading. Such a process changes nothing, so shared locks are all that it needs.
      this.descriptor = openSync(path, "r");
      this.writable = false;
    }
  }

  take(range: Range, access: Access): boolean {
    return tryLock(this.descriptor, ...range, { shared: access === "shared" || !this.writable });
  }

  release(range: Range): void {
    unlock(this.descriptor, ...range);
  }

  /** Whether somebody's lock is in the way of `access`. This descriptor must hold none on the range. */
  isHeld(range: Range, access: Access): boolean {
    if (!this.take(range, access)) return true;
    this.release(range);
    return false;
  }

  close(): void {
    closeSync(this.descriptor);
  }
}
