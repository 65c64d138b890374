import fs from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { explain } from "./connection.ts";

/**
 * Makes a store's commits survive power loss, off the main thread. A commit is either in the write-ahead log or
 * was moved out of it by a checkpoint, which syncs, so syncing the log is enough. SQLite holds no lock on the log,
 * and keeps the same file for as long as the store's connection is open.
 */
export class Syncer {
  readonly #path: string;
  #log: number | undefined;
  #last: Promise<void> = Promise.resolve();
  #next: Promise<void> | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  /**
   * Joins the next flush, since one that is under way may miss the caller's commit. After a failure the system may
   * have dropped the data and would report success, so the chain stays rejected and nothing is flushed again.
   */
  sync(): Promise<void> {
    this.#next ??= this.#last.then(() => {
      this.#last = this.#flush();
      this.#next = undefined;
      return this.#last;
    });
    return this.#next;
  }

  async close(): Promise<void> {
    await Promise.allSettled([this.#next, this.#last]);
    if (this.#log !== undefined) fs.closeSync(this.#log);
    this.#log = undefined;
  }

  async #flush(): Promise<void> {
    try {
      if (this.#log === undefined) {
        this.#log = fs.openSync(`${this.#path}-wal`, "r+");
        await syncDirectories(this.#path);
      }
      await promisify(fs.fdatasync)(this.#log);
    } catch (error) {
      throw explain(this.#path, error);
    }
  }
}

/** Syncs the names that lead to `path`. Any directory of this user's may be as new as the store. */
async function syncDirectories(path: string): Promise<void> {
  if (process.platform === "win32") return;
  const { dev, uid } = fs.statSync(path);
  for (let child = path; child !== dirname(child); child = dirname(child)) {
    const parent = dirname(child);
    if (fs.statSync(child).uid !== uid || fs.statSync(parent).dev !== dev) return;
    const directory = await fs.promises.open(parent, "r").catch((error: NodeJS.ErrnoException) => {
      // One that may be entered but not read was not made for the store.
      if (error.code !== "EACCES") throw error;
    });
    await directory?.sync().finally(() => directory.close());
  }
}
