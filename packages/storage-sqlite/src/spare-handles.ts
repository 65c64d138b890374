import type Database from "better-sqlite3";

const MAX_SPARES = 8;

/** SQLite's own connection, with the statements that were prepared on it. */
export interface Handle {
  readonly database: Database.Database;
  readonly statements: Map<string, Database.Statement>;
}

/** The handles of views that have closed. To connect and prepare costs many times what a short view reads. */
export class SpareHandles {
  readonly #handles: Handle[] = [];
  #closed = false;

  take(): Handle | undefined {
    return this.#handles.pop();
  }

  /** Keeps a view's handle, without its snapshot or its pages. False if it is not wanted. */
  keep(handle: Handle): boolean {
    if (this.#closed || this.#handles.length >= MAX_SPARES) return false;
    try {
      handle.database.exec("ROLLBACK; PRAGMA shrink_memory");
    } catch {
      // Its snapshot never began, or a failure ended it.
      return false;
    }
    this.#handles.push(handle);
    return true;
  }

  close(): void {
    this.#closed = true;
    for (const { database } of this.#handles.splice(0)) database.close();
  }
}
