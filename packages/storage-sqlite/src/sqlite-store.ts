import { setImmediate } from "node:timers/promises";
import {
  type OpenMode,
  SessionExists,
  SessionInUse,
  SessionNotFound,
  type SessionQuery,
  type SessionRecord,
  type Storage,
  type Store,
  wantsSyncs,
} from "@keelson/session";
import { applyWrites } from "./apply-writes.ts";
import { Connection, whenFree } from "./connection.ts";
import type { SqliteOptions } from "./index.ts";
import { type Release, takeLock } from "./lock.ts";
import { decodeName, encodeName, prefixRanges } from "./names.ts";
import { openFile } from "./open-file.ts";
import { purge, purgeAbandoned } from "./purge.ts";
import { NO_LIMIT, QUERIES } from "./queries.ts";
import { type SessionRow, SqliteStorage } from "./sqlite-storage.ts";
import { Syncer } from "./syncer.ts";

const BATCH_RECORDS = 500;
const BATCH_CHARACTERS = 1024 * 1024;

/** A session whose writer lock this process holds. */
interface Held extends SessionRow {
  readonly release: Release;
}

/** The sessions of one SQLite file. */
export class SqliteStore implements Store {
  readonly #connection: Connection;
  readonly #syncer: Syncer | undefined;

  static async open(path: string, options: SqliteOptions): Promise<Store> {
    const durable = wantsSyncs(options);
    const connection = await openFile(path, options.create ?? true);
    return new SqliteStore(connection, durable ? new Syncer(connection.path) : undefined);
  }

  private constructor(connection: Connection, syncer: Syncer | undefined) {
    this.#connection = connection;
    this.#syncer = syncer;
  }

  async open(id: string, mode: OpenMode): Promise<Storage> {
    if (mode === "read") return this.#view(id);
    const held = await this.#hold(id, mode);
    try {
      // The last writer may have died before its sync, and this one is about to act on what it reads.
      await this.#syncer?.sync();
    } catch (error) {
      held.release();
      throw error;
    }
    return new SqliteStorage(id, held, this.#connection, held.release, this.#syncer);
  }

  /** Fills a session that has no id yet, in short transactions, and then names it. */
  async restore(id: string, records: AsyncIterable<SessionRecord>) {
    const connection = this.#connection;
    const refuseIfTaken = () => {
      if (findSession(connection, id)) throw new SessionExists(id);
    };
    await connection.read(refuseIfTaken);
    await purgeAbandoned(connection);
    const { number, release } = await this.#add(id, null);
    try {
      let lastSeq = 0;
      for await (const batch of inBatches(records)) {
        await connection.write(() => applyWrites(connection, number, batch, (record) => record.seq));
        lastSeq = Math.max(lastSeq, ...batch.map((record) => record.seq));
        await setImmediate();
      }
      await connection.write(() => {
        refuseIfTaken();
        connection.sql(QUERIES.advanceSession).run(lastSeq, number, 0);
        const { changes } = connection.sql(QUERIES.nameSession).run(encodeName(id), number);
        if (changes === 0) throw new SessionInUse(id);
      });
    } catch (error) {
      // The first failure is the one to report. Rows that stay are out of sight, and go with the next purge.
      await purge(connection, number).catch(() => {});
      throw error;
    } finally {
      release();
    }
    await this.#syncer?.sync();
  }

  list({ pending, prefix = "", limit, cursor = "" }: SessionQuery) {
    return this.#connection.read(() => {
      const query = this.#connection.sql<{ id: string; created_at: number; pending: number }>(
        pending === undefined ? QUERIES.listSessions : QUERIES.listByPending,
      );
      const filter = { pending: pending ? 1 : 0, after: encodeName(cursor), limit: limit ?? NO_LIMIT };
      return prefixRanges(prefix)
        .flatMap((range) => query.all({ ...range, ...filter }))
        .slice(0, limit)
        .map((row) => ({ id: decodeName(row.id), createdAt: row.created_at, pending: row.pending === 1 }));
    });
  }

  /** Takes the session's id away, which deletes it at once, and then clears its rows. */
  async delete(id: string) {
    const connection = this.#connection;
    const { number, release } = await this.#hold(id, "write");
    try {
      await connection.write(() => connection.sql(QUERIES.nameSession).run(null, number));
    } finally {
      release();
    }
    await this.#syncer?.sync();
    await purgeAbandoned(connection);
  }

  async close() {
    await this.#syncer?.close();
    this.#connection.close();
  }

  #view(id: string): Promise<Storage> {
    const { path } = this.#connection;
    return whenFree(path, () => {
      const connection = new Connection(path, "read");
      try {
        connection.exec("BEGIN");
        const row = findSession(connection, id);
        if (!row) throw new SessionNotFound(id);
        return new SqliteStorage(id, row, connection, () => connection.close());
      } catch (error) {
        connection.close();
        throw error;
      }
    });
  }

  /** Takes a session's writer lock, having made the session if `mode` says so. */
  async #hold(id: string, mode: Exclude<OpenMode, "read">): Promise<Held> {
    const connection = this.#connection;
    for (;;) {
      const seen = await connection.read(() => findSession(connection, id));
      if (seen && mode === "createNew") throw new SessionExists(id);
      if (!seen && mode === "write") throw new SessionNotFound(id);
      if (!seen) {
        try {
          return await this.#add(id, encodeName(id));
        } catch (error) {
          if (error instanceof SessionExists) continue;
          throw error;
        }
      }
      const release = await whenFree(connection.path, () => this.#lock(id, seen.number));
      let row: SessionRow | undefined;
      try {
        // Until the lock was taken, another process could still commit to the session or delete it.
        row = await connection.read(() => findSession(connection, id));
        if (row?.number === seen.number) return { ...row, release };
      } finally {
        if (row?.number !== seen.number) release();
      }
    }
  }

  /** Adds a session, locked before anyone else can see it. */
  async #add(id: string, storedId: string | null): Promise<Held> {
    const connection = this.#connection;
    let release: Release | undefined;
    return whenFree(connection.path, () => {
      try {
        return connection.transact("BEGIN IMMEDIATE", () => {
          if (findSession(connection, id)) throw new SessionExists(id);
          const number = Number(connection.sql(QUERIES.addSession).run(storedId, Date.now()).lastInsertRowid);
          release = this.#lock(id, number);
          return { number, last_seq: 0, release };
        });
      } catch (error) {
        release?.();
        release = undefined;
        throw error;
      }
    });
  }

  #lock(id: string, number: number): Release {
    const release = takeLock(this.#connection.path, number);
    if (!release) throw new SessionInUse(id);
    return release;
  }
}

function findSession(connection: Connection, id: string): SessionRow | undefined {
  return connection.sql<SessionRow>(QUERIES.findSession).get(encodeName(id));
}

async function* inBatches(records: AsyncIterable<SessionRecord>): AsyncIterable<SessionRecord[]> {
  let batch: SessionRecord[] = [];
  let characters = 0;
  for await (const record of records) {
    characters += JSON.stringify(record).length;
    if (batch.push(record) < BATCH_RECORDS && characters < BATCH_CHARACTERS) continue;
    yield batch;
    batch = [];
    characters = 0;
  }
  yield batch;
}
