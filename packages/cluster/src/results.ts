import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { type Database, storedName } from "@keelson/storage-postgres";
import type { Context, OperationResult } from "keelson";
import { awaitResult, type ResultReader, type StoreFollower } from "keelson/hosting";
import { isTransient } from "./follow.ts";
import type { Signals } from "./signals.ts";

const RETRY_MS = 200;

/** Waits for the results of runs, on whichever node they end. */
export class Results {
  readonly #follower: StoreFollower;
  readonly #database: Database;
  /** The sessions in which results are awaited, by the stored name that a signal carries. */
  readonly #awaited = new Map<string, { readonly id: string; count: number }>();

  constructor(follower: StoreFollower, database: Database, signals: Signals) {
    this.#follower = follower;
    this.#database = database;
    const lookAgain = (name: string) => {
      const awaited = this.#awaited.get(name);
      if (awaited) follower.ended(awaited.id);
    };
    signals.on("end", lookAgain).on("deleted", lookAgain);
  }

  /** Waits for a result, through takeovers and outages. */
  async await(id: string, read: ResultReader, context: Context): Promise<OperationResult> {
    const name = storedName(id);
    const awaited = this.#awaited.get(name) ?? { id, count: 0 };
    this.#awaited.set(name, awaited);
    awaited.count++;
    try {
      while (true) {
        const result = await this.#flushed(id, read, context).catch((error: unknown) =>
          isTransient(error) ? setTimeout(RETRY_MS, undefined) : Promise.reject(error),
        );
        if (result) return result;
      }
    } finally {
      if (--awaited.count === 0) this.#awaited.delete(name);
    }
  }

  /** A view can show a commit that is not flushed yet. Locking a row flushes, and then the result is for good. */
  async #flushed(id: string, read: ResultReader, context: Context): Promise<OperationResult | undefined> {
    const followed = this.#follower.session(id);
    const result = await awaitResult(followed, read, context);
    await this.#database.query("SELECT FROM sessions WHERE id = $1 FOR KEY SHARE", [storedName(id)]);
    return isDeepStrictEqual(result, await followed.read(({ session }) => read(session)))
      ? result
      : undefined;
  }
}
