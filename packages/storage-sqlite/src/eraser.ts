import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { NotErased } from "@keelson/session";
import type { Connection } from "./connection.ts";
import { PRUNE_LOCK, takeLock } from "./lock.ts";
import { formatOf } from "./migrate.ts";
import { purge } from "./purge.ts";
import { QUERIES } from "./queries.ts";

const RETRY_MS = 1000;
/** A delete holds the store up this long for views to close, so that short ones which overlap cannot put it off. */
const PATIENCE_MS = 250;
/** Between its tries the store works as usual, and a longer view has time to close. */
const PAUSES_MS = [250, 750, 1500];

/**
 * Removes the text of deleted sessions from the files.
 *
 * Only a rebuild does that. `secure_delete` is not enough: SQLite leaves old copies of the rows that it moves between
 * pages, and a store may have been written without it. A deleted session keeps its row in `sessions` until the
 * rebuild is in the database and the log is empty, so any process can finish what a kill or a view held up.
 */
export class Eraser {
  readonly #connection: Connection;
  #last: Promise<unknown> = Promise.resolve();
  #next: Promise<boolean> | undefined;
  #retry: NodeJS.Timeout | undefined;
  #failed = false;
  #patienceMs = 0;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /**
   * Erases all that has been deleted.
   * @throws NotErased if a view stays open. The erasure then follows its close.
   */
  async erase(): Promise<void> {
    for (let tries = 0; !(await this.#try(PATIENCE_MS)); tries++) {
      if (tries === PAUSES_MS.length) throw new NotErased();
      await sleep(PAUSES_MS[tries]);
    }
  }

  /** Says whether all is erased. Tries that come together share a rebuild. */
  #try(patienceMs: number): Promise<boolean> {
    this.#patienceMs = Math.max(this.#patienceMs, patienceMs);
    if (!this.#next) {
      this.#next = this.#last.then(() => {
        this.#next = undefined;
        return this.#erase();
      });
      this.#last = this.#next.then(
        () => (this.#failed = false),
        () => (this.#failed = true),
      );
    }
    return this.#next;
  }

  /**
   * Finishes earlier deletes, for a caller that has other work and should not fail for them. What fails, as on a full
   * disk, is costly to repeat: it is left to the next delete, which reports it, or to the next repo.
   */
  async catchUp(): Promise<void> {
    if (!this.#failed) await this.#try(0).catch(() => {});
  }

  /** Keeps every process from catching up during `work`, since each would rebuild the store for a few of its deletes. */
  async putOff(work: () => Promise<void>): Promise<void> {
    const release = takeLock(this.#connection.path, PRUNE_LOCK);
    await work().finally(release);
  }

  async close(): Promise<void> {
    await this.catchUp();
    clearTimeout(this.#retry);
  }

  async #erase(): Promise<boolean> {
    clearTimeout(this.#retry);
    const connection = this.#connection;
    const patienceMs = this.#patienceMs;
    this.#patienceMs = 0;
    const deleted = () => connection.sql<number>(QUERIES.listDeleted).pluck();
    // Format 1 has no marks of deleted sessions.
    if (await connection.read(() => formatOf(connection) === 1 || deleted().get() === undefined)) return true;
    if (patienceMs === 0 && this.#isPutOff()) return this.#retryLater();
    const numbers = await connection.read(() => deleted().all());
    for (const number of numbers) await purge(connection, number).then(setImmediate);
    const isNeeded = () => numbers.some((number) => connection.sql(QUERIES.isUnnamed).get(number));
    if (!(await connection.rebuild(isNeeded, patienceMs))) return this.#retryLater();
    await connection.write(() => {
      for (const number of numbers) connection.sql(QUERIES.removeSession).run(number);
    });
    return true;
  }

  #isPutOff(): boolean {
    const release = takeLock(this.#connection.path, PRUNE_LOCK);
    release?.();
    return !release;
  }

  /** A view's close and a prune's end come here too, but that process may be killed first, or be another program. */
  #retryLater(): false {
    this.#retry = setTimeout(() => void this.catchUp(), RETRY_MS).unref();
    return false;
  }
}
