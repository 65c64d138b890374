// A transaction has a cost of its own: the locks, the checks of the files, and the pages that every commit rewrites. So
// the commits that different sessions make at about the same time share one.
//
// Each is still stored whole or not at all, and resolves only once the transaction is in the log. If the transaction
// fails, each is tried again in one of its own, since a full disk does not say whose commit was too large.
import { nextTurn } from "@keelson/session";
import type { Connection } from "./connection.ts";
import { StoreBusy } from "./errors.ts";

/** A group waits for another turn of the event loop if the last brought it more commits, up to this long. */
const GATHER_MS = 3;
/** A transaction takes no more commits after this long, since it holds the event loop and every other process. */
const TRANSACTION_MS = 4;

interface Commit {
  work(): unknown;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** Stores the commits of a connection's sessions. */
export class GroupCommit {
  readonly #connection: Connection;
  #gathering: Commit[] | undefined;
  #lastWriter: number | undefined;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /**
   * Runs `work` in a write transaction. It may be run again if it was undone.
   * @param writer The number of its session. One that works alone has nobody to wait for.
   */
  write<T>(work: () => T, writer: number): Promise<T> {
    if (!this.#gathering && writer === this.#lastWriter) return this.#connection.write(work);
    this.#lastWriter = writer;
    const group = this.#gathering ?? this.#gather();
    return new Promise((resolve, reject) => group.push({ work, resolve, reject }));
  }

  #gather(): Commit[] {
    const group: Commit[] = [];
    this.#gathering = group;
    void this.#store(group);
    return group;
  }

  async #store(group: Commit[]): Promise<void> {
    const endsAt = performance.now() + GATHER_MS;
    let size: number;
    do {
      size = group.length;
      await nextTurn();
    } while (group.length > size && performance.now() < endsAt);
    this.#gathering = undefined;
    while (group.length > 0) await this.#storeSome(group);
  }

  /** One transaction. The commits that it settles leave the group. */
  async #storeSome(group: Commit[]): Promise<void> {
    const transaction = () => {
      const endsAt = performance.now() + TRANSACTION_MS;
      const results: unknown[] = [];
      for (const { work } of group) {
        results.push(work());
        if (performance.now() > endsAt) break;
      }
      return results;
    };
    try {
      const results = await this.#connection.write(transaction);
      for (const [index, { resolve }] of group.splice(0, results.length).entries()) resolve(results[index]);
    } catch (error) {
      for (const { work, resolve, reject } of group.splice(0)) {
        // All of them have waited as long as a commit does.
        if (error instanceof StoreBusy) reject(error);
        else this.#connection.write(work).then(resolve, reject);
      }
    }
  }
}
