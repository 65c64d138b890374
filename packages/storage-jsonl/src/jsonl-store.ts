import { rmSync } from "node:fs";
import { type FileHandle, mkdir, open, stat } from "node:fs/promises";
import { dirname } from "node:path";
import {
  type Context,
  checkCommit,
  type IndexQuery,
  InvalidInput,
  isIndexWrite,
  isMarkWrite,
  type ListQuery,
  type Mark,
  MigrationNeeded,
  type OpenMode,
  type Revision,
  SessionExists,
  SessionNotFound,
  type SessionRecord,
  type Storage,
  type Store,
  StoreNotFound,
  standingAmong,
} from "@keelson/session";
import { Draft, removeLeftovers } from "./draft.ts";
import { explain, PRIVATE_DIRECTORY, syncDirectory, unlessMissing } from "./files.ts";
import { encodeWrite } from "./format.ts";
import { reachesHistory, withoutHistory } from "./history.ts";
import { IndexLog, stampOf } from "./index-log.ts";
import { listBare, listSessions, sessionNames } from "./listing.ts";
import { load } from "./load.ts";
import { lockSession } from "./locks.ts";
import { isMigrated, migrate } from "./migrate.ts";
import { type SessionPaths, sessionPaths } from "./names.ts";
import { SharedLog } from "./shared-log.ts";
import { StoreDirectory } from "./store-directory.ts";
import { StoreIndex, type Writers } from "./store-index.ts";
import { Views } from "./views.ts";
import { Writer } from "./writer.ts";

/** Opens the store in a directory, given its absolute path. */
export async function openStore(root: string, create: boolean, durable: boolean): Promise<Store> {
  const directory = await openDirectory(root, create).catch(explain(root));
  const store = new JsonlStore(directory, durable);
  const shared = new SharedLog(root, durable);
  /** Runs a call unless the store is gone. If it goes meanwhile, that is the call's outcome. */
  const inPlace = <T>(id: string | undefined, call: () => Promise<T>) => {
    const run = async () => {
      directory.check(id);
      return call().finally(() => directory.check(id));
    };
    return run().catch(explain(root));
  };
  return {
    open: (id, mode) => store.open(id, mode).catch(explain(root)),
    restore: (id, records) => inPlace(id, () => store.restore(id, records)),
    list: (query) => inPlace(undefined, () => store.list(query)),
    scanIndex: (query) => inPlace(undefined, () => store.scanIndex(query)),
    revisions: (ids) => inPlace(undefined, async () => ids.map((id) => stampOf(sessionPaths(root, id).file))),
    migrate: () => inPlace(undefined, () => store.migrate()),
    delete: (id) => inPlace(id, () => store.delete(id)),
    deleteMany: (work) =>
      work((id, revision) => inPlace(id, () => store.remove(id, "later", revision))).finally(() =>
        inPlace(undefined, () => store.eraseRemoved()),
      ),
    discard: (id, lastSeq, context) => inPlace(id, () => store.discard(id, lastSeq, context)),
    shared: {
      read: (keys) => inPlace(undefined, () => shared.read(keys)),
      swap: (swap) => inPlace(undefined, () => store.migrate().then(() => shared.swap(swap))),
      async *scan(prefix) {
        yield await inPlace(undefined, () => shared.readAll(prefix));
      },
    },
    async close() {
      shared.close();
      store.close();
    },
  };
}

async function openDirectory(root: string, create: boolean): Promise<StoreDirectory> {
  const found = await unlessMissing(stat(root));
  if (found && !found.isDirectory()) {
    throw new InvalidInput(`${root} is a file, and a JSONL store is a directory. Pass a directory's path.`);
  }
  if (!found) {
    if (!create) throw new StoreNotFound(root);
    await mkdir(root, { recursive: true, mode: PRIVATE_DIRECTORY });
  }
  return new StoreDirectory(root);
}

class JsonlStore {
  readonly #directory: StoreDirectory;
  readonly #durable: boolean;
  readonly #log: IndexLog;
  readonly #writers: Writers = new Map();
  readonly #views: Views;
  readonly #work: StoreIndex;
  /** Like the other, it stays empty until it is first scanned. */
  readonly #all: StoreIndex;
  #migrated = false;
  #migrating: Promise<void> | undefined;

  constructor(directory: StoreDirectory, durable: boolean) {
    this.#directory = directory;
    this.#durable = durable;
    this.#views = new Views(durable);
    this.#log = new IndexLog(directory.path, durable);
    this.#work = new StoreIndex(directory.path, this.#log, this.#writers, "work");
    this.#all = new StoreIndex(directory.path, this.#log, this.#writers, "all");
  }

  async open(id: string, mode: OpenMode): Promise<Storage> {
    const directory = this.#directory;
    directory.check(id);
    const paths = sessionPaths(directory.path, id);
    if (mode === "read") return this.#views.open(id, paths.file);
    const { lock, exists } = await this.#hold(id, paths, mode);
    let handle: FileHandle | undefined;
    let writer: Writer | undefined;
    try {
      handle = exists
        ? await open(paths.file, "r+")
        : (await Draft.publish(paths, { id, createdAt: Date.now() }, this.#durable)).handle;
      const loaded = await load(paths.file, handle);
      writer = await Writer.start(handle, loaded, {
        id,
        paths,
        durable: this.#durable,
        lock,
        directory,
        log: this.#log,
        writers: this.#writers,
      });
      // From here on the writer checks only its own files, which must be in this store's directory.
      directory.check(id);
      return writer;
    } catch (error) {
      await (writer ?? handle)?.close().catch(() => {});
      if (!writer) lock.release();
      throw error;
    }
  }

  async restore(id: string, records: AsyncIterable<SessionRecord>): Promise<void> {
    const paths = sessionPaths(this.#directory.path, id);
    const { lock } = await this.#hold(id, paths, "createNew");
    try {
      const header = { id, createdAt: Date.now(), snapshot: true } as const;
      const rows = new Map<string, unknown>();
      const fill = (draft: Draft) => keepAll(records, draft, rows);
      const draft = await Draft.publish(paths, header, this.#durable, fill, (rename) => {
        this.#directory.checkFile(id, paths.lock, lock.identity);
        return this.#log.announce(paths, rename);
      });
      await draft.handle.close();
      const stamp = stampOf(paths.file);
      if (stamp) await this.#log.summarize([{ name: paths.name, stamp, id, ...withoutHistory([...rows]) }]);
      if (this.#durable) await syncDirectory(this.#directory.path);
    } finally {
      lock.release();
    }
  }

  async list(query: ListQuery) {
    const root = this.#directory.path;
    if (!this.#isMigrated()) return listBare(root, query);
    return listSessions(root, query, () => this.#work.listedOfFormat1());
  }

  async scanIndex(query: IndexQuery) {
    const index = reachesHistory(query) ? this.#all : this.#work;
    const root = this.#directory.path;
    if (this.#isMigrated()) return index.scan(query);
    if ((await sessionNames(root)).length === 0) return [];
    // The first writer of a new store may have come meanwhile.
    if (this.#isMigrated()) return index.scan(query);
    throw new MigrationNeeded(root);
  }

  async migrate(): Promise<void> {
    const directory = this.#directory;
    this.#migrating ??= migrate(directory.path, this.#durable, () => directory.check()).catch((error) => {
      this.#migrating = undefined;
      throw error;
    });
    await this.#migrating;
  }

  async delete(id: string): Promise<void> {
    const paths = sessionPaths(this.#directory.path, id);
    // A draft's lock means something only once no writer of format 1 is left.
    if (stampOf(paths.file)) await this.migrate();
    if (!this.#isMigrated()) throw new SessionNotFound(id);
    await removeLeftovers(this.#directory.path);
    await this.remove(id, "now").catch(async (error: unknown) => {
      if (!(error instanceof SessionNotFound)) throw error;
      // This may repeat a delete that was cut short, and its caller takes the answer to mean that nothing is left.
      await this.#log.forget(paths, "now");
      await this.#syncRemovals();
      throw error;
    });
    await this.#syncRemovals();
  }

  /** Removes a session's files, unless it has moved on from `revision`. Says whether it did. */
  async remove(id: string, logLines: "now" | "later", revision?: Revision): Promise<boolean> {
    const paths = sessionPaths(this.#directory.path, id);
    const { lock } = await this.#hold(id, paths, "write");
    try {
      if (revision !== undefined && revision !== stampOf(paths.file)) return false;
      await this.#log.forget(paths, logLines, () => {
        // The session's own file goes last, so that a delete that is cut short can be repeated.
        for (const path of [paths.draft, paths.tails, paths.file]) rmSync(path, { force: true });
      });
      return true;
    } finally {
      lock.release();
    }
  }

  /** Ends a prune, and any earlier one that was killed. */
  async eraseRemoved(): Promise<void> {
    await this.migrate();
    await removeLeftovers(this.#directory.path);
    await this.#log.dropDeleted();
    await this.#syncRemovals();
  }

  async #syncRemovals(): Promise<void> {
    const changed = [dirname(this.#log.path), this.#directory.path];
    if (this.#durable) await Promise.all(changed.map(syncDirectory));
  }

  /** An empty session has no rows, so the index need not hear of this. */
  async discard(id: string, lastSeq: number, context: Context): Promise<void> {
    const paths = sessionPaths(this.#directory.path, id);
    const { lock } = await this.#hold(id, paths, "write");
    try {
      const view = await this.#views.open(id, paths.file);
      await view.close(context);
      if (view.lastSeq === lastSeq) rmSync(paths.file);
    } finally {
      lock.release();
    }
  }

  close(): void {
    this.#views.close();
    this.#work.close();
    this.#all.close();
    this.#directory.close();
  }

  #isMigrated(): boolean {
    this.#migrated ||= isMigrated(this.#directory.path);
    return this.#migrated;
  }

  /** Takes the writer lock of a session that exists, or does not, as `mode` needs. */
  async #hold(id: string, paths: SessionPaths, mode: Exclude<OpenMode, "read">) {
    const check = async () => {
      const exists = (await unlessMissing(stat(paths.file))) !== undefined;
      if (exists && mode === "createNew") throw new SessionExists(id);
      if (!exists && mode === "write") throw new SessionNotFound(id);
      return exists;
    };
    // Only the check under the lock decides. This one keeps a mistyped id from leaving a lock file.
    await check();
    await this.migrate();
    const lock = await lockSession(paths.lock, id);
    try {
      return { lock, exists: await check() };
    } catch (error) {
      lock.release();
      throw error;
    }
  }
}

/** Writes the records to a draft, and adds those of the index to `rows`. */
async function keepAll(
  records: AsyncIterable<SessionRecord>,
  draft: Draft,
  rows: Map<string, unknown>,
): Promise<void> {
  const entryIds = new Set<string>();
  const usageIds = new Set<string>();
  let lastSeq = 0;
  const marks: Mark[] = [];
  for await (const { seq, ...write } of records) {
    checkCommit([write], entryIds, usageIds);
    if (write.type === "entry") entryIds.add(write.entry.id);
    if (write.type === "usage") usageIds.add(write.row.id);
    if (isMarkWrite(write)) marks.push({ namespace: write.namespace, key: write.key });
    if (write.type === "set" && isIndexWrite(write)) rows.set(write.key, write.value);
    lastSeq = Math.max(lastSeq, seq);
    draft.keep(seq, encodeWrite(write));
  }
  const listed = { ...standingAmong(marks), activeAt: Date.now() };
  // One line ends the snapshot and one stands for the close, so that losing the last line loses nothing.
  draft.mark(lastSeq, listed);
  draft.mark(lastSeq, listed);
}
