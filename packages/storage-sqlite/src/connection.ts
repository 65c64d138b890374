import { setTimeout } from "node:timers/promises";
import { Closed, StoreCorrupt, StoreFailed } from "@keelson/session";
import Database from "better-sqlite3";
import { StoreBusy } from "./errors.ts";

const BUSY_LIMIT_MS = 60_000;
const MAX_RETRY_DELAY_MS = 16;

/** One connection to a store's file. */
export class Connection {
  readonly path: string;
  readonly mode: "read" | "write";
  readonly #database: Database.Database;
  readonly #statements = new Map<string, Database.Statement>();
  readonly #streams = new Set<Iterator<unknown>>();

  constructor(path: string, mode: "read" | "write") {
    this.path = path;
    this.mode = mode;
    // SQLite's own wait for a lock would stop the event loop, so `whenFree` waits in its place.
    this.#database = new Database(path, { readonly: mode === "read", fileMustExist: true, timeout: 0 });
  }

  /** The statement for `source`, prepared once. */
  sql<Row = unknown>(source: string): Database.Statement<unknown[], Row> {
    let statement = this.#statements.get(source);
    if (!statement) {
      statement = this.#database.prepare(source);
      this.#statements.set(source, statement);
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
    if (!this.#database.open)
      throw new Closed(`${this.path} was closed during a read. Open it again to go on.`);
  }

  /** Runs statements that are needed only once. */
  exec(source: string): void {
    this.#database.exec(source);
  }

  /** Runs `work` on one snapshot of the file. */
  read<T>(work: () => T): Promise<T> {
    return whenFree(this.path, this.#database.inTransaction ? work : () => this.transact("BEGIN", work));
  }

  /** Runs `work` in a write transaction, once no other process is in one. */
  write<T>(work: () => T): Promise<T> {
    return whenFree(this.path, () => this.transact("BEGIN IMMEDIATE", work));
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
    for (const rows of this.#streams) rows.return?.();
    this.#database.close();
  }
}

/** Repeats `attempt` while the file is busy, and turns the errors of SQLite and the system into Keelson's. */
export async function whenFree<T>(path: string, attempt: () => T): Promise<T> {
  for (let waitedMs = 0; ; ) {
    try {
      return attempt();
    } catch (cause) {
      if (!(cause instanceof StoreBusy || hasCode(cause, "SQLITE_BUSY"))) throw explain(path, cause);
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
