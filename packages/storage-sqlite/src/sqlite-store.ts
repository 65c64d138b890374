import { setImmediate } from "node:timers/promises";
import {
  type DeleteUnchanged,
  type IndexQuery,
  type ListQuery,
  MigrationNeeded,
  type OpenMode,
  type RepoOptions,
  type Revision,
  SessionExists,
  SessionInUse,
  SessionNotFound,
  type SessionRecord,
  type SharedStore,
  type Storage,
  type Store,
  wantsSyncs,
} from "@keelson/session";
import { applyWrites, joinIndex, leaveIndex } from "./apply-writes.ts";
import { type Connection, whenFree } from "./connection.ts";
import { Eraser } from "./eraser.ts";
import { GroupCommit } from "./group-commit.ts";
import { listBare, listSessions } from "./listing.ts";
import { lockPath, type Release, takeLock } from "./lock.ts";
import { formatOf, migrate } from "./migrate.ts";
import { encodeName } from "./names.ts";
import { openFile } from "./open-file.ts";
import { purge, purgeAbandoned } from "./purge.ts";
import { QUERIES } from "./queries.ts";
import { scanIndex } from "./scan-index.ts";
import { FORMAT_VERSION } from "./schema.ts";
import { sqliteShared } from "./shared.ts";
import { type SessionRow, SqliteStorage, type Upkeep } from "./sqlite-storage.ts";
import { Syncer } from "./syncer.ts";

const BATCH_RECORDS = 500;
const BATCH_CHARACTERS = 1024 * 1024;

/** A session whose writer lock this process holds. */
interface Held extends SessionRow {
  readonly release: Release;
}

/** The sessions of one SQLite file. */
export class SqliteStore implements Store {
  readonly shared: SharedStore;
  readonly #connection: Connection;
  readonly #upkeep: Upkeep;
  readonly #syncer: Syncer;
  readonly #eraser: Eraser;
  /** How many sessions it has the writer lock of. */
  #heldCount = 0;
  #migrated = false;

  static async open(path: string, options: RepoOptions & { readonly create?: boolean }): Promise<Store> {
    const durable = wantsSyncs(options);
    const connection = await openFile(path, options.create ?? true);
    return new SqliteStore(connection, durable);
  }

  private constructor(connection: Connection, durable: boolean) {
    this.#connection = connection;
    const commits = new GroupCommit(connection);
    this.#upkeep = { commits, sync: () => this.#syncer.sync(), erase: () => this.#erase() };
    this.#syncer = new Syncer(connection, durable, () => this.#heldCount === 1);
    this.#eraser = new Eraser(connection);
    this.shared = sqliteShared(connection, () => this.migrate());
  }

  async open(id: string, mode: OpenMode): Promise<Storage> {
    if (mode === "read") return this.#view(id);
    await this.migrate();
    await this.#eraser.catchUp();
    const held = await this.#hold(id, mode);
    try {
      // The last writer may have died before its sync, and this one is about to act on what it reads.
      await this.#syncer.sync();
    } catch (error) {
      held.release();
      throw error;
    }
    return new SqliteStorage(id, held, this.#connection, held.release, this.#upkeep);
  }

  /** Fills a session that has no id yet, in short transactions, and then names it. */
  async restore(id: string, records: AsyncIterable<SessionRecord>) {
    const connection = this.#connection;
    const refuseIfTaken = () => {
      if (findSession(connection, id)) throw new SessionExists(id);
    };
    await this.migrate();
    await connection.confirm();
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
        joinIndex(connection, number, id);
      });
    } catch (error) {
      // The first failure is the one to report. Rows that stay are out of sight, and go with the next purge.
      await purge(connection, number).catch(() => {});
      throw error;
    } finally {
      release();
    }
    await this.#syncer.sync();
  }

  async list(query: ListQuery) {
    const connection = this.#connection;
    await connection.confirm();
    return connection.read(() => (this.#isMigrated() ? listSessions : listBare)(connection, query));
  }

  async scanIndex(query: IndexQuery) {
    const connection = this.#connection;
    await connection.confirm();
    return connection.read(() => {
      if (!this.#isMigrated()) throw new MigrationNeeded(connection.path);
      return scanIndex(connection, query);
    });
  }

  async revisions(ids: readonly string[]) {
    const connection = this.#connection;
    await connection.confirm();
    const rows = await connection.read(() => ids.map((id) => findSession(connection, id)));
    return rows.map((row) => row && revisionOf(row));
  }

  async migrate() {
    const connection = this.#connection;
    if (this.#migrated || (await connection.read(() => this.#isMigrated()))) return;
    await connection.write(() => migrate(connection));
    await this.#syncer.sync();
  }

  async delete(id: string) {
    await this.#unname(id).catch(async (error: unknown) => {
      // This may repeat a delete that was not erased, and its caller takes the answer to mean that nothing is left.
      if (error instanceof SessionNotFound) await this.#eraser.erase();
      throw error;
    });
    await this.#syncer.sync();
    await this.#erase();
  }

  async deleteMany(work: (remove: DeleteUnchanged) => Promise<void>) {
    // Nothing here leaves the event loop by itself.
    const remove: DeleteUnchanged = (id, revision) => setImmediate().then(() => this.#unname(id, revision));
    try {
      await this.#eraser.putOff(() => work(remove));
    } finally {
      await this.#syncer.sync();
      await this.#erase();
    }
  }

  /** Takes a session's id away, which deletes it at once. Its text is still to be erased. */
  async #unname(id: string, revision?: Revision): Promise<boolean> {
    const connection = this.#connection;
    await this.migrate();
    const held = await this.#hold(id, "write");
    try {
      if (revision !== undefined && revision !== revisionOf(held)) return false;
      await connection.write(() => {
        connection.sql(QUERIES.markDeleted).run(held.number);
        leaveIndex(connection, held.number, id);
      });
      return true;
    } finally {
      held.release();
    }
  }

  async #erase() {
    // A fork or an import that was killed may hold a copy of the text.
    await purgeAbandoned(this.#connection);
    await this.#eraser.erase();
    await this.#syncer.sync();
  }

  async discard(id: string, lastSeq: number) {
    const connection = this.#connection;
    const held = await this.#hold(id, "write");
    try {
      if (held.lastSeq !== lastSeq) return;
      await connection.write(() => connection.sql(QUERIES.removeSession).run(held.number));
    } finally {
      held.release();
    }
  }

  async close() {
    await this.#eraser.close();
    await this.#syncer.close();
    await this.#connection.closeStore();
  }

  #isMigrated(): boolean {
    this.#migrated ||= formatOf(this.#connection) >= FORMAT_VERSION;
    return this.#migrated;
  }

  async #view(id: string): Promise<Storage> {
    const view = await this.#connection.view();
    const close = () => {
      view.close();
      return this.#eraser.catchUp();
    };
    try {
      const row = await view.read(() => findSession(view, id));
      if (!row) throw new SessionNotFound(id);
      return new SqliteStorage(id, row, view, close, this.#upkeep);
    } catch (error) {
      await close();
      throw error;
    }
  }

  /** Takes a session's writer lock, having made the session if `mode` says so. */
  async #hold(id: string, mode: Exclude<OpenMode, "read">): Promise<Held> {
    const connection = this.#connection;
    await connection.confirm();
    for (;;) {
      const seen = await connection.lookUp(() => findSession(connection, id));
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
        row = await connection.lookUp(() => findSession(connection, id));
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
    try {
      return await connection.write(() => {
        release?.();
        release = undefined;
        if (findSession(connection, id)) throw new SessionExists(id);
        const number = Number(
          connection.sql(QUERIES.addSession).run({ id: storedId, now: Date.now() }).lastInsertRowid,
        );
        release = this.#lock(id, number);
        return { number, lastSeq: 0, release };
      });
    } catch (error) {
      release?.();
      throw error;
    }
  }

  #lock(id: string, number: number): Release {
    const { path, files } = this.#connection;
    const release = takeLock(path, number);
    if (!release) throw new SessionInUse(id);
    // With a new lock file, a second writer could get in.
    files.watch(lockPath(path));
    this.#heldCount++;
    return () => {
      this.#heldCount--;
      release();
    };
  }
}

function revisionOf({ number, lastSeq }: SessionRow): string {
  return `${number}/${lastSeq}`;
}

function findSession(connection: Connection, id: string): SessionRow | undefined {
  const find = connection.sql<[number: number, id: string, createdAt: number, lastSeq: number]>(
    QUERIES.findSession,
  );
  const row = find.raw().get(encodeName(id));
  return row && { number: row[0], lastSeq: row[3] };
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
