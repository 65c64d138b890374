import { existsSync, statSync } from "node:fs";
import { basename } from "node:path";
import { Closed, StoreFailed } from "@keelson/session";
import { type Access, Gate, isInUse, Lockable } from "./gate.ts";
import { lockPath } from "./lock.ts";
import { Stamp } from "./stamp.ts";

/**
 * The files of an open store. SQLite goes on writing to a file that has lost its name, or that a backup was copied
 * over, and reports success. So they are checked after each sync, before anything is acknowledged.
 */
export class StoreFiles {
  readonly path: string;
  readonly gate: Gate | undefined;
  /** Which file each name led to. The files are open, so no other can get the same inode. */
  readonly #identities = new Map<string, string | undefined>();
  #stamp: Stamp | undefined;
  #loss: StoreFailed | undefined;
  #closed = false;

  constructor(path: string) {
    this.path = path;
    this.watch(path);
    this.gate = Gate.open(path);
  }

  /** Whether the database has been moved or deleted. */
  get hasMoved(): boolean {
    return !this.#isInPlace(this.path);
  }

  /** Runs `work` inside the gate. */
  pass<T>(access: Access, work: () => T): T {
    // The number of a closed descriptor may be another file's by now.
    if (this.#closed) throw new Closed(`${this.path} is closed. Open it again to go on.`);
    return this.gate ? this.gate.pass(access, work) : work();
  }

  /** Adds a file to those that must stay in place. */
  watch(path: string): void {
    if (!this.#identities.has(path)) this.#identities.set(path, identityOf(path));
  }

  /** Before SQLite opens the store: refuses a database and a log that do not belong together. */
  refuseMismatch(): void {
    const { gate, path } = this;
    if (!gate) return;
    const missing = [`${path}-wal`, `${path}-shm`].find((file) => !existsSync(file));
    if (missing && gate.hasMembers) throw removed(path, missing);
    if (!existsSync(`${path}-shm`)) return;
    const index = new Lockable(`${path}-shm`);
    try {
      const stamp = new Stamp(index);
      const foreign = isInUse(index)
        ? !gate.whileInUse(() => stamp.vouchesFor(gate.database))
        : stamp.isCondemned && !isEmpty(path) && !isEmpty(`${path}-wal`);
      if (foreign) throw replaced(path);
    } finally {
      index.close();
    }
  }

  /** Once SQLite has opened the store, in the same turn at the gate. */
  join(): void {
    this.watch(`${this.path}-wal`);
    this.watch(`${this.path}-shm`);
    if (this.gate) {
      const index = new Lockable(`${this.path}-shm`);
      this.gate.join(index);
      this.#stamp = new Stamp(index);
    }
    this.check();
  }

  /**
   * Call it inside the gate.
   * @throws StoreFailed, from then on, once a file was removed or replaced.
   */
  check(): void {
    this.#loss ??= this.#findLoss();
    if (this.#loss) throw this.#loss;
  }

  /** Whether the database is as checkpoints left it. */
  isUntouched(): boolean {
    if (!this.gate || !this.#stamp || this.#stamp.vouchesFor(this.gate.database)) return true;
    this.#stamp.condemn();
    return false;
  }

  /** The part of `check` that cannot wait for a sync: a write could stop a second writer, or hide a copy. */
  checkBeforeWrite(): void {
    const lock = lockPath(this.path);
    const lostLock = this.#identities.has(lock) && !this.#isInPlace(lock);
    if (this.#loss || lostLock || !this.isUntouched()) this.check();
  }

  /**
   * After a write, in the same turn at the gate: records what it, or a checkpoint, did to the log and the database.
   * @returns The number of frames in the log, where there is a stamp to read it from.
   */
  restamp(): number | undefined {
    return this.gate && this.#stamp?.renew(this.gate.database);
  }

  /** Before a checkpoint. One that is killed can change the database, and leave the index as an earlier one did. */
  unstamp(): void {
    this.#stamp?.clear();
  }

  close(): void {
    if (!this.#closed) this.gate?.close();
    this.#closed = true;
  }

  #findLoss(): StoreFailed | undefined {
    const { path } = this;
    for (const file of this.#identities.keys()) {
      if (this.#isInPlace(file)) continue;
      if (file !== path || !this.#isInPlace(`${path}-shm`)) return removed(path, file);
      // The log has stayed behind, and would be applied to whichever database takes this name.
      this.#stamp?.condemn();
      return existsSync(path) ? replaced(path) : removed(path, file);
    }
    return this.isUntouched() ? undefined : replaced(path);
  }

  #isInPlace(file: string): boolean {
    return identityOf(file) === this.#identities.get(file);
  }
}

function identityOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
  return stats && `${stats.dev} ${stats.ino}`;
}

function isEmpty(path: string): boolean {
  return !statSync(path, { throwIfNoEntry: false })?.size;
}

function removed(path: string, file: string): StoreFailed {
  return new StoreFailed(
    path,
    new Error(`${basename(file)} was removed or replaced while the store was open`),
    `Close the store in every process. If it was moved, put it back and delete ${basename(path)}-shm. If it is gone, restore a backup. Then open it again.`,
  );
}

function replaced(path: string): StoreFailed {
  const name = basename(path);
  return new StoreFailed(
    path,
    new Error(`${name} was replaced while the store was open`),
    `Close the store in every process. If it is still the same database, delete ${name}-shm alone: ${name}-wal holds its latest commits. Only if you restored a backup, delete ${name}-wal and ${name}-shm, and restore it again.`,
  );
}
