import { setTimeout } from "node:timers/promises";
import { Closed, inTurn, StoreCorrupt, StoreFailed } from "@keelson/session";
import Database from "better-sqlite3";
import { Rebuilding, StoreBusy } from "./errors.ts";
import type { Access } from "./gate.ts";
import { type Handle, SpareHandles } from "./spare-handles.ts";
import type { StoreFiles } from "./store-files.ts";
import { vacuum } from "./vacuum.ts";

const BUSY_LIMIT_MS = 60_000;
const MAX_RETRY_DELAY_MS = 16;
const CHECKPOINT_FRAMES = 4000;

/** One connection to a store's file. */
export class Connection {
  readonly path: string;
  readonly files: StoreFiles;
  readonly mode: "read" | "write";
  /** Undefined once it is closed, since another view may have the handle by then. */
  #held: Handle | undefined;
  /** Those of its own views. */
  readonly #spares = new SpareHandles();
  /** For a view, where its handle comes from and goes back to. */
  readonly #lender: SpareHandles | undefined;
  readonly #streams = new Set<Iterator<unknown>>();
  #releaseView: (() => void) | undefined;
  #confirming: Promise<void> | undefined;

  /** Call it inside the gate. */
  constructor(files: StoreFiles, mode: "read" | "write", lender?: SpareHandles) {
    this.path = files.path;
    this.files = files;
    this.mode = mode;
    this.#lender = lender;
    this.#held = lender?.take() ?? {
      // SQLite's own wait for a lock would stop the event loop, so `whenFree` waits in its place.
      database: new Database(files.path, { readonly: mode === "read", fileMustExist: true, timeout: 0 }),
      statements: new Map(),
    };
  }

  #handle(): Handle {
    if (!this.#held) throw new Closed(`${this.path} is closed. Open it again to go on.`);
    return this.#held;
  }

  get #database(): Database.Database {
    return this.#handle().database;
  }

  /** The statement for `source`, prepared once. */
  sql<Row = unknown>(source: string): Database.Statement<unknown[], Row> {
    const { database, statements } = this.#handle();
    let statement = statements.get(source);
    if (!statement) {
      statement = database.prepare(source);
      statements.set(source, statement);
    }
    return statement as Database.Statement<unknown[], Row>;
  }

  /** Reads rows one by one. The connection cannot write meanwhile, so this is for a reader's own. */
  *stream<Row>(source: string, ...parameters: unknown[]): Iterable<Row> {
    const rows = this.#database.prepare<unknown[], Row>(source).iterate(...parameters);
    this.#streams.add(rows);
    try {
      yield* rows;
    } finally {
      this.#streams.delete(rows);
    }
    if (!this.#held) throw new Closed(`${this.path} was closed during a read. Open it again to go on.`);
  }

  /** Runs statements that are needed only once. */
  exec(source: string): void {
    this.#database.exec(source);
  }

  /** Runs `work` on one snapshot of the file. */
  read<T>(work: () => T): Promise<T> {
    if (this.#held?.database.inTransaction) return whenFree(this.path, work);
    return whenFree(this.path, () => this.#blamingLoss(() => this.#readOnce(work)));
  }

  /** As `read`, for one statement that finds a row by its key. That is over so soon that it can stay inside the gate. */
  lookUp<T>(find: () => T): Promise<T> {
    if (this.#held?.database.inTransaction) return whenFree(this.path, find);
    return whenFree(this.path, () => this.#blamingLoss(() => this.files.pass("shared", find)));
  }

  /** Runs `work` in a write transaction, once no other process is in one. It may be run again if it was undone. */
  write<T>(work: () => T): Promise<T> {
    const { files } = this;
    const change = () => {
      files.checkBeforeWrite();
      const result = this.transact("BEGIN IMMEDIATE", work);
      this.#checkpointIfDue();
      return result;
    };
    return this.#pass("exclusive", change);
  }

  /**
   * Callers that come together share one check, which begins after the last of them came.
   * @throws StoreFailed if the store was removed or replaced.
   */
  confirm(): Promise<void> {
    this.#confirming ??= Promise.resolve().then(() => {
      this.#confirming = undefined;
      return this.#pass("shared", () => this.files.check());
    });
    return this.#confirming;
  }

  /** Another connection, which sees the store as it is now until it is closed. */
  view(): Promise<Connection> {
    const open = () => {
      this.files.check();
      const view = new Connection(this.files, "read", this.#spares);
      try {
        view.#beginSnapshot();
        return view;
      } catch (error) {
        view.close();
        throw error;
      }
    };
    return this.#pass("shared", open);
  }

  /**
   * Writes the database anew from its live rows, and empties the log. False if a view keeps the old pages.
   * @param isNeeded Asked once the other processes are shut out, since one of them may have done the work.
   * @param patienceMs How long to wait for reads and views to end. No new one starts meanwhile.
   */
  async rebuild(isNeeded: () => boolean, patienceMs: number): Promise<boolean> {
    const { path, files } = this;
    const reopen = await whenFree(path, () => files.gate?.shut());
    try {
      if (!(await whenFree(path, isNeeded))) return true;
      for (let waitedMs = 0; files.gate?.hasViews && waitedMs < patienceMs; waitedMs += MAX_RETRY_DELAY_MS)
        await setTimeout(MAX_RETRY_DELAY_MS);
      files.check();
      // Under a view, each try would only add a copy of the database to the log.
      if (!(await whenFree(path, () => this.#emptyLog()))) return false;
      files.unstamp();
      await vacuum(path);
      return await whenFree(path, () => this.#emptyLog());
    } finally {
      reopen?.();
    }
  }

  /** One try at a transaction. `work` cannot await, so no lock is ever held while other code runs. */
  transact<T>(begin: "BEGIN" | "BEGIN IMMEDIATE", work: () => T): T {
    this.sql(begin).run();
    try {
      const result = work();
      this.sql("COMMIT").run();
      return result;
    } catch (error) {
      // After some failures, such as a full disk, SQLite has rolled back already.
      if (this.#database.inTransaction) this.sql("ROLLBACK").run();
      throw error;
    }
  }

  close(): void {
    const handle = this.#held;
    if (!handle) return;
    for (const rows of this.#streams) rows.return?.();
    // They go first, since only the last connection to close folds the log in.
    this.#spares.close();
    if (!this.#lender?.keep(handle)) handle.database.close();
    this.#held = undefined;
    this.#releaseView?.();
    this.#releaseView = undefined;
  }

  /** Closes the store's own connection, and its files. The last to do so folds the log in and removes it. */
  async closeStore(): Promise<void> {
    const { files } = this;
    const close = () => {
      // SQLite would leave the log behind, where it is lost to this database and harms the next of that name.
      if (files.hasMoved) this.#emptyLog();
      // The log must not be folded into a backup that was copied over the database.
      else if (files.isUntouched()) files.gate?.leave();
      this.close();
    };
    try {
      await whenFree(this.path, () => files.pass("exclusive", close));
    } catch {
      // Nothing is lost: the store still counts as in use, so this close leaves the log to the next open.
      this.close();
    } finally {
      files.close();
    }
  }

  /** Reads do not wait for their turn, because nothing keeps their session from closing meanwhile. */
  #pass<T>(access: Access, work: () => T): Promise<T> {
    return inTurn(() => whenFree(this.path, () => this.files.pass(access, work)));
  }

  /** Only the start of a read is inside the gate, so that a long one keeps no writer waiting. */
  #readOnce<T>(work: () => T): T {
    try {
      this.files.pass("shared", () => this.#beginSnapshot());
      return work();
    } finally {
      this.#endSnapshot();
    }
  }

  /** A store that was replaced looks damaged, so a read that fails checks the files. */
  #blamingLoss<T>(read: () => T): T {
    const { files } = this;
    try {
      return read();
    } catch (error) {
      files.pass("shared", () => files.check());
      throw error;
    }
  }

  /** Call it inside the gate. */
  #beginSnapshot(): void {
    this.#releaseView = this.files.gate?.holdView();
    this.sql("BEGIN").run();
    // A transaction takes its snapshot with its first read.
    this.sql("SELECT 1 FROM sessions WHERE number = 0").get();
  }

  #endSnapshot(): void {
    try {
      if (this.#database.inTransaction) this.sql("ROLLBACK").run();
    } finally {
      this.#releaseView?.();
      this.#releaseView = undefined;
    }
  }

  /** SQLite's automatic checkpoint would sort the whole log at each commit, only to find a view in its way. */
  #checkpointIfDue(): void {
    const { files } = this;
    try {
      const frames =
        files.restamp() ?? this.sql<{ log: number }>("PRAGMA wal_checkpoint(NOOP)").get()?.log ?? 0;
      if (frames < CHECKPOINT_FRAMES || files.gate?.hasViews) return;
      this.#checkpoint("PASSIVE");
    } catch {
      // The commit is in the log, and the next one tries again.
    }
  }

  #emptyLog(): boolean {
    return !this.files.gate?.hasViews && this.#checkpoint("TRUNCATE");
  }

  /** False if a reader was in its way. */
  #checkpoint(mode: "PASSIVE" | "TRUNCATE"): boolean {
    this.files.unstamp();
    try {
      return this.sql<{ busy: number }>(`PRAGMA wal_checkpoint(${mode})`).get()?.busy === 0;
    } finally {
      this.files.restamp();
    }
  }
}

/** Repeats `attempt` while the file is busy, and turns the errors of SQLite and the system into Keelson's. */
export async function whenFree<T>(path: string, attempt: () => T): Promise<T> {
  for (let waitedMs = 0; ; ) {
    try {
      return attempt();
    } catch (cause) {
      if (cause instanceof Rebuilding) waitedMs = MAX_RETRY_DELAY_MS;
      else if (!(cause instanceof StoreBusy || hasCode(cause, "SQLITE_BUSY"))) throw explain(path, cause);
      if (waitedMs >= BUSY_LIMIT_MS) throw new StoreBusy(path, { cause });
    }
    const delayMs = 1 + Math.floor(Math.random() * Math.min(waitedMs, MAX_RETRY_DELAY_MS));
    waitedMs += delayMs;
    await setTimeout(delayMs);
  }
}

/** Whether `error` is SQLite's, with this result code or an extension of it. */
export function hasCode(error: unknown, code: string): error is Error {
  return error instanceof Database.SqliteError && error.code.startsWith(code);
}

/** The error for damage that was found in the file. */
export function damaged(path: string, problem: string, cause?: unknown): StoreCorrupt {
  return new StoreCorrupt(`${path} is damaged: ${problem}. Run keelson check, or restore a backup.`, {
    cause,
  });
}

/** Gives an error of SQLite or the system a stable name, the file's path and a next step. */
export function explain(path: string, error: unknown): unknown {
  if (hasCode(error, "SQLITE_CORRUPT")) return damaged(path, error.message, error);
  if (error instanceof SyntaxError) return damaged(path, "a row is not JSON", error);
  if (hasCode(error, "SQLITE") || (error instanceof Error && "syscall" in error)) {
    return new StoreFailed(path, error);
  }
  return error;
}
