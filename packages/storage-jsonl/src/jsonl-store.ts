import { type FileHandle, mkdir, open, rm, stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import {
  checkCommit,
  checkName,
  checkOptions,
  InvalidInput,
  type OpenMode,
  PENDING_NAMESPACE,
  Repo,
  type RepoOptions,
  SessionExists,
  SessionNotFound,
  SessionReadOnly,
  type SessionRecord,
  type Storage,
  type Store,
  StoreCorrupt,
  StoreNotFound,
  wantsSyncs,
} from "@keelson/session";
import { Draft } from "./draft.ts";
import { explain, lockSession, PRIVATE_DIRECTORY, syncDirectory, unlessMissing } from "./files.ts";
import { encodeWrite } from "./format.ts";
import { listSessions } from "./listing.ts";
import { load } from "./load.ts";
import { type SessionPaths, sessionPaths } from "./names.ts";
import { Reader } from "./reader.ts";
import { Writer } from "./writer.ts";

/** Options of a JSON Lines store. */
export interface JsonlOptions extends RepoOptions {
  /** Whether to make the directory if it is missing. Defaults to true. */
  readonly create?: boolean;
}

/** A repo that keeps each session as one JSON Lines file in `directory`. */
export async function jsonlRepo(directory: string, options?: JsonlOptions): Promise<Repo> {
  return new Repo(await jsonlStore(directory, options));
}

/** The backend of `jsonlRepo`, for code that wraps or tests a `Store`. */
export async function jsonlStore(directory: string, options: JsonlOptions = {}): Promise<Store> {
  checkOptions(options, "a JSONL store", ["create", "durability"]);
  const durable = wantsSyncs(options);
  const root = resolve(checkName(directory, "The store's directory"));
  await prepareDirectory(root, options.create ?? true, durable).catch(explain(root));
  const store = new JsonlStore(root, durable);
  return {
    open: (id, mode) => store.open(id, mode).catch(explain(root)),
    restore: (id, records) => store.restore(id, records).catch(explain(root)),
    list: (query) => listSessions(root, query).catch(explain(root)),
    delete: (id) => store.delete(id).catch(explain(root)),
    close: async () => {},
  };
}

async function prepareDirectory(root: string, create: boolean, durable: boolean): Promise<void> {
  const found = await unlessMissing(stat(root));
  if (found && !found.isDirectory()) {
    throw new InvalidInput(`${root} is a file, and a JSONL store is a directory. Pass a directory's path.`);
  }
  if (!found) {
    if (!create) throw new StoreNotFound(root);
    const topmost = (await mkdir(root, { recursive: true, mode: PRIVATE_DIRECTORY })) ?? root;
    // Each new directory's name is kept in its parent.
    for (let made = root; durable && made.length >= topmost.length; made = dirname(made)) {
      await syncDirectory(dirname(made));
    }
  }
}

class JsonlStore {
  readonly #directory: string;
  readonly #durable: boolean;

  constructor(directory: string, durable: boolean) {
    this.#directory = directory;
    this.#durable = durable;
  }

  async open(id: string, mode: OpenMode): Promise<Storage> {
    const paths = sessionPaths(this.#directory, id);
    if (mode === "read") return openView(id, paths.file);
    const { unlock, exists } = await lock(id, paths, mode);
    let handle: FileHandle | undefined;
    try {
      handle = exists
        ? await open(paths.file, "r+")
        : (await Draft.publish(paths, { id, createdAt: Date.now() }, this.#durable)).handle;
      const loaded = await load(paths.file, handle);
      return await Writer.start(handle, loaded, { id, paths, durable: this.#durable, unlock });
    } catch (error) {
      await handle?.close().catch(() => {});
      unlock();
      throw error;
    }
  }

  async restore(id: string, records: AsyncIterable<SessionRecord>): Promise<void> {
    const paths = sessionPaths(this.#directory, id);
    const { unlock } = await lock(id, paths, "createNew");
    try {
      const header = { id, createdAt: Date.now(), snapshot: true } as const;
      const draft = await Draft.publish(paths, header, this.#durable, (draft) => keepAll(records, draft));
      await draft.handle.close();
      if (this.#durable) await syncDirectory(this.#directory);
    } finally {
      unlock();
    }
  }

  async delete(id: string): Promise<void> {
    const paths = sessionPaths(this.#directory, id);
    const { unlock } = await lock(id, paths, "write");
    try {
      // The session's own file goes last, so that a delete that is cut short can be repeated.
      for (const path of [paths.draft, paths.tails, paths.file]) await rm(path, { force: true });
      if (this.#durable) await syncDirectory(this.#directory);
    } finally {
      unlock();
    }
  }
}

/** Takes the writer lock of a session that exists, or does not, as `mode` needs. */
async function lock(id: string, paths: SessionPaths, mode: Exclude<OpenMode, "read">) {
  const check = async () => {
    const exists = (await unlessMissing(stat(paths.file))) !== undefined;
    if (exists && mode === "createNew") throw new SessionExists(id);
    if (!exists && mode === "write") throw new SessionNotFound(id);
    return exists;
  };
  // Only the check under the lock decides. This one keeps a mistyped id from leaving a lock file.
  await check();
  const unlock = await lockSession(paths.lock, id);
  try {
    return { unlock, exists: await check() };
  } catch (error) {
    unlock();
    throw error;
  }
}

async function openView(id: string, file: string): Promise<Storage> {
  const handle = await unlessMissing(open(file, "r"));
  if (!handle) throw new SessionNotFound(id);
  try {
    const loaded = await load(file, handle).catch((error) => {
      // A writer that replaces a crash tail during the pass makes it look damaged. Real damage shows twice.
      if (error instanceof StoreCorrupt) return load(file, handle);
      throw error;
    });
    const commit = () => Promise.reject(new SessionReadOnly(id));
    return Object.assign(new Reader(file, handle, loaded), { commit, sync: async () => {} });
  } catch (error) {
    await handle.close();
    throw error;
  }
}

async function keepAll(records: AsyncIterable<SessionRecord>, draft: Draft): Promise<void> {
  const entryIds = new Set<string>();
  const usageIds = new Set<string>();
  let lastSeq = 0;
  let pending = false;
  for await (const { seq, ...write } of records) {
    checkCommit([write], entryIds, usageIds);
    if (write.type === "entry") entryIds.add(write.entry.id);
    if (write.type === "usage") usageIds.add(write.row.id);
    if (write.type === "set" && write.namespace === PENDING_NAMESPACE) pending = true;
    lastSeq = Math.max(lastSeq, seq);
    draft.keep(seq, encodeWrite(write));
  }
  // One line ends the snapshot and one stands for the close, so that losing the last line loses nothing.
  draft.mark(lastSeq, pending);
  draft.mark(lastSeq, pending);
}
