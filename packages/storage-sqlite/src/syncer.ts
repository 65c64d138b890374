import fs from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { flusher } from "@keelson/session";
import { type Connection, explain } from "./connection.ts";

const CHUNK_BYTES = 256 * 1024;

/**
 * Makes a store's commits survive power loss. A commit is either in the write-ahead log or was moved out of it by a
 * checkpoint, which syncs, so syncing the log is enough. SQLite holds no lock on the log, and keeps the same file for
 * as long as the store's connection is open. A sync of a file that has been deleted succeeds, so each is followed by
 * a check that the store is still in place.
 */
export class Syncer {
  readonly #connection: Connection;
  readonly #durable: boolean;
  readonly #flushFile: ReturnType<typeof flusher>;
  #log: number | undefined;
  #last: Promise<void> = Promise.resolve();
  #next: Promise<void> | undefined;

  constructor(connection: Connection, durable: boolean, hasOneWriter: () => boolean) {
    this.#connection = connection;
    this.#durable = durable;
    this.#flushFile = flusher(hasOneWriter);
  }

  /**
   * Joins the next flush, since one that is under way may miss the caller's commit. After a failure the system may
   * have dropped the data and would report success, so the chain stays rejected and nothing is flushed again.
   */
  sync(): Promise<void> {
    if (!this.#durable) return this.#connection.confirm();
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
    const { path } = this.#connection;
    try {
      if (this.#log === undefined) {
        this.#log = fs.openSync(`${path}-wal`, "r+");
        await syncDirectories(path);
      }
      const log = this.#log;
      await this.#flushFile(
        () => fs.fdatasyncSync(log),
        () => promisify(fs.fdatasync)(log),
      );
    } catch (error) {
      const log = this.#log;
      if (log !== undefined) await this.#connection.write(() => writeAgain(log)).catch(() => {});
      throw explain(path, error);
    } finally {
      // If the store is gone, its error also says better why the flush failed.
      await this.#connection.confirm();
    }
  }
}

/**
 * Writes the log over itself, so that the next sync of any process stores what a failed one has dropped. Otherwise
 * power loss would leave a hole there, and SQLite reads no commit after a hole.
 *
 * Call it in a write transaction. SQLite adds to the log, restarts it and truncates it only under that lock, so every
 * byte stays as it is, and readers can go on. Its POSIX locks are on other files, so this descriptor releases none.
 */
function writeAgain(log: number): void {
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  for (let position = 0, count = 1; count > 0; position += count)
    count = fs.writeSync(log, chunk, 0, fs.readSync(log, chunk, 0, chunk.length, position), position);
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
      if (error.code !== "EACCES" && error.code !== "EPERM") throw error;
    });
    await directory?.sync().finally(() => directory.close());
  }
}
