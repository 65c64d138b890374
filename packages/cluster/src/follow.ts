// What a cluster adds to the host's follower: signals between nodes, and care over outages and unflushed commits.
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { type Database, OwnershipLost, StoreFailed, storedName } from "@keelson/storage-postgres";
import { type Context, HarnessFault, type OperationResult, type Repo } from "keelson";
import { awaitResult, type ResultReader, type SessionStamp, StoreFollower } from "keelson/hosting";
import type { Signals } from "./signals.ts";
import { parsePause } from "./wakes.ts";

/** How often the sessions that run elsewhere are checked for changes. */
const POLL_INTERVAL_MS = 200;
/** Those who only wait for a result are signalled, so their sessions are checked less often. */
const RESULT_POLL_INTERVAL_MS = 2000;

/** Follows a store's sessions on whichever node they run. */
export class ClusterFollower extends StoreFollower {
  readonly #database: Database;
  /** The sessions in which results are awaited, by the stored name that a signal carries. */
  readonly #awaited = new Map<string, { readonly id: string; count: number }>();

  constructor(
    repo: Repo,
    database: Database,
    signals: Signals,
    report: (error: unknown, id?: string) => void,
  ) {
    const stamps = (ids: readonly string[]) => readStamps(database, ids);
    super({
      repo,
      report,
      stamps,
      onEnded: (id) => signals.tellOthers("end", storedName(id)),
      isTransient,
      pollMs: POLL_INTERVAL_MS,
      resultPollMs: RESULT_POLL_INTERVAL_MS,
    });
    this.#database = database;
    const lookAgain = (name: string) => {
      const awaited = this.#awaited.get(name);
      if (awaited) this.ended(awaited.id);
    };
    signals.on("end", lookAgain).on("deleted", lookAgain);
  }

  /** Waits for a result, through takeovers and outages. */
  async awaitResult(id: string, read: ResultReader, context: Context): Promise<OperationResult> {
    const name = storedName(id);
    const awaited = this.#awaited.get(name) ?? { id, count: 0 };
    this.#awaited.set(name, awaited);
    awaited.count++;
    try {
      while (true) {
        const result = await this.#flushedResult(id, read, context).catch((error: unknown) =>
          isTransient(error) ? setTimeout(POLL_INTERVAL_MS, undefined) : Promise.reject(error),
        );
        if (result) return result;
      }
    } finally {
      if (--awaited.count === 0) this.#awaited.delete(name);
    }
  }

  /** A view can show a commit that is not flushed yet. Locking a row flushes, and then the result is for good. */
  async #flushedResult(
    id: string,
    read: ResultReader,
    context: Context,
  ): Promise<OperationResult | undefined> {
    const result = await awaitResult(this.session(id), read, context);
    await this.#database.query("SELECT FROM sessions WHERE id = $1 FOR KEY SHARE", [storedName(id)]);
    return isDeepStrictEqual(result, await this.session(id).read(({ session }) => read(session)))
      ? result
      : undefined;
  }
}

async function readStamps(database: Database, ids: readonly string[]): Promise<SessionStamp[]> {
  const rows = await database.query<{ revision: string | null; missing: string | null }>(
    `SELECT number || '/' || last_seq AS revision, missing FROM unnest($1::text[]) WITH ORDINALITY asked (name, position)
      LEFT JOIN sessions ON id = name ORDER BY position`,
    [ids.map(storedName)],
  );
  return rows.map((row) => ({
    revision: row.revision ?? undefined,
    missing: parsePause(row.missing)?.missing,
  }));
}

/** An outage, or the loss of a session, after which the same call can succeed. */
export function isTransient(error: unknown): boolean {
  return error instanceof StoreFailed || error instanceof OwnershipLost || error instanceof HarnessFault;
}
