import { fdatasyncSync } from "node:fs";
import { type FileHandle, open, rm } from "node:fs/promises";
import {
  checkCommit,
  flusher,
  inTurn,
  isActivity,
  isIndexWrite,
  isMarkWrite,
  type Replacement,
  type Storage,
  type Write,
} from "@keelson/session";
import { removeLeftovers } from "./draft.ts";
import { appendWhole, explain, PRIVATE_FILE, syncDirectory, writeAgain, writeAll } from "./files.ts";
import { encodeLine, encodeWrite, FORMAT, type Header, type Listed, writeSpans } from "./format.ts";
import { type IndexLog, stampOf } from "./index-log.ts";
import type { Loaded } from "./load.ts";
import type { Lock } from "./locks.ts";
import type { SessionPaths } from "./names.ts";
import { Reader } from "./reader.ts";
import { type Changes, rewrite } from "./rewrite.ts";
import { type Identity, identify, type StoreDirectory } from "./store-directory.ts";
import type { Writers } from "./store-index.ts";

/** Waiting until half the file is dead keeps the cost of rewrites in proportion to the bytes committed. */
const WHILE_OPEN = { deadShare: 1, minDeadBytes: 4 * 1024 * 1024 };
/** A closed file may stay for years, so it is held to a tighter bound. */
const AT_CLOSE = { deadShare: 1 / 8, minDeadBytes: 4096 };
/** After a rewrite that the system refused, the file grows by this factor before the next try. */
const RETRY_GROWTH = 1.25;

/** What a writer is given with its file. */
export interface WriterOptions {
  readonly id: string;
  readonly paths: SessionPaths;
  /** Whether it syncs. */
  readonly durable: boolean;
  readonly lock: Lock;
  readonly directory: StoreDirectory;
  readonly log: IndexLog;
  readonly writers: Writers;
}

/** A session that is open for writing. */
export class Writer extends Reader implements Storage {
  readonly #options: WriterOptions;
  readonly #header: Header;
  readonly #flushFile = flusher(() => this.#options.writers.size === 1);
  #identity: Identity;
  /** While a rewrite runs, the session's name may lead to either file. */
  #rewriting: Promise<unknown> | undefined;
  #listed: Listed;
  #size: number;
  #lineCount: number;
  #syncedLineCount: number;
  /** From here on, the file is an earlier writer's, and a failed sync may have left it in the page cache alone. */
  #unsureFrom: number | undefined;
  #noRewriteBelowBytes = 0;
  #wrote = false;
  #failure: { readonly error: unknown } | undefined;

  private constructor(handle: FileHandle, loaded: Loaded, options: WriterOptions) {
    super(options.paths.file, handle, loaded);
    this.#options = options;
    this.#header = { id: options.id, createdAt: loaded.header.createdAt, snapshot: true };
    this.#identity = identify(handle.fd);
    this.#listed = { ...loaded.catalog.standingAfter([]), activeAt: loaded.activeAt };
    this.#size = loaded.goodBytes;
    this.#lineCount = loaded.lineCount;
    this.#syncedLineCount = loaded.lineCount;
    this.#unsureFrom = options.durable ? loaded.unsureFrom : undefined;
  }

  /** Clears up after a crash and migrates a file of format 1, then syncs what the last writer may have left in the page cache. */
  static async start(handle: FileHandle, loaded: Loaded, options: WriterOptions): Promise<Writer> {
    const writer = new Writer(handle, loaded, options);
    await rm(options.paths.draft, { force: true });
    if ((await handle.stat()).size > loaded.goodBytes) await writer.#setTailAside();
    if (loaded.needsNewline) writeAll(handle.fd, Buffer.from("\n"), writer.#size++);
    // The index has counted these rows already, so it needs no notice.
    if (loaded.header.format < FORMAT) await writer.#rewrite({ added: writer.migrationWrites() });
    else if (options.durable) {
      // The line that closed a file can wait for the first commit, so an open alone leaves the file as it is.
      if (!loaded.isSynced) writer.#adoptUnsure();
      else if (writer.#unsureFrom !== undefined) writer.#syncedLineCount--;
      await handle.datasync();
      await syncDirectory(options.paths.directory);
    }
    options.writers.set(options.paths.name, { id: options.id, session: writer });
    return writer;
  }

  commit(writes: readonly Write[]): Promise<void> {
    return inTurn(() => this.#commit(writes));
  }

  async #commit(writes: readonly Write[]): Promise<void> {
    checkCommit(writes, this.catalog.entriesById, this.catalog.usageIds);
    try {
      this.#checkPlace();
      if (this.#isWasteful(WHILE_OPEN)) await this.#rewrite();
      if (!writes.some(isIndexWrite)) return this.#append(writes);
      await this.#options.log.announce(this.#options.paths, () => {
        // The log's lock may have been long in coming.
        this.#checkPlace();
        this.#append(writes);
      });
    } catch (error) {
      this.#fail(error);
    }
  }

  /** The new file has no dead records. Other copies go first, so a kill leaves the text erased or the redaction undone. */
  async replace(records: readonly Replacement[]): Promise<void> {
    const { paths } = this.#options;
    try {
      this.#checkPlace();
      await rm(paths.tails, { force: true });
      await removeLeftovers(paths.directory);
      await this.#rewrite({ replaced: records });
    } catch (error) {
      this.#fail(error);
    }
  }

  async sync(): Promise<void> {
    if (this.#options.durable) await this.#flush();
    await this.confirm();
  }

  confirm(): Promise<void> {
    return inTurn(() => this.#confirm());
  }

  async #confirm(): Promise<void> {
    while (this.#rewriting) await this.#rewriting;
    // What a failure has left of this writer's own work would be taken for somebody else's.
    if (this.#failure) this.#fail(this.#failure.error);
    try {
      this.#checkPlace();
    } catch (error) {
      this.#fail(error);
    }
  }

  async #flush(): Promise<void> {
    const lineCount = this.#lineCount;
    const { handle } = this;
    try {
      this.#adoptUnsure();
      await this.#flushFile(
        () => fdatasyncSync(handle.fd),
        () => handle.datasync(),
      );
    } catch (error) {
      this.#fail(error);
    }
    // A rewrite numbers the lines anew, and has synced them itself.
    if (handle === this.handle) this.#syncedLineCount = lineCount;
  }

  override async close(): Promise<void> {
    const { id, paths, durable, log, writers } = this.#options;
    try {
      // A file that is no longer this writer's is left alone. Whoever was owed a sync has been told.
      await this.confirm().catch(() => {});
      if (this.#failure) return;
      if (this.#isWasteful(AT_CLOSE)) await this.#rewrite();
      if (!this.#wrote) return;
      const isSynced = !durable || this.#syncedLineCount === this.#lineCount;
      this.#markClosed();
      const stamp = isSynced && stampOf(paths.file);
      if (stamp) await log.summarize([{ name: paths.name, stamp, id, ...this.workRows() }]);
    } finally {
      writers.delete(paths.name);
      await super.close().finally(this.#options.lock.release);
    }
  }

  #fail(error: unknown): never {
    this.#failure ??= { error };
    return explain(this.#options.paths.directory)(error);
  }

  #checkPlace(): void {
    const { directory, id, paths, lock } = this.#options;
    directory.checkFile(id, paths.file, this.#identity, this.#size);
    // With a new lock file, a second writer could get in.
    directory.checkFile(id, paths.lock, lock.identity);
  }

  #append(writes: readonly Write[]): void {
    const listed = this.#listedAfter(writes);
    const envelope = {
      n: this.#lineCount + 1,
      seq: this.lastSeq + 1,
      synced: this.#options.durable ? this.#syncedLineCount : undefined,
      ...listed,
    };
    const line = encodeLine(envelope, writes.map(encodeWrite));
    this.#adoptUnsure();
    appendWhole(this.handle.fd, line, this.#size);
    for (const [index, { offset, length }] of writeSpans(line.subarray(0, -1)).entries()) {
      this.catalog.apply(writes[index] as Write, ++this.lastSeq, this.#size + offset, length);
    }
    this.#listed = listed;
    this.#size += line.length;
    this.#lineCount++;
    this.#wrote = true;
  }

  /** Has the next sync cover the earlier writer's last lines too. */
  #adoptUnsure(): void {
    if (this.#unsureFrom !== undefined) writeAgain(this.handle.fd, this.#unsureFrom, this.#size);
    this.#unsureFrom = undefined;
  }

  #listedAfter(writes: readonly Write[]): Listed {
    const standing = writes.some(isMarkWrite) ? this.catalog.standingAfter(writes) : this.#listed;
    return { ...standing, activeAt: isActivity(writes) ? Date.now() : this.#listed.activeAt };
  }

  /** An empty commit records that the last real ones were synced, and spares a listing from reading them. */
  #markClosed(): void {
    try {
      this.#append([]);
    } catch {
      // The session is whole without it, so a full disk does not fail the close.
    }
  }

  async #setTailAside(): Promise<void> {
    const { paths, durable } = this.#options;
    const tails = await open(paths.tails, "a", PRIVATE_FILE);
    try {
      const chunk = Buffer.allocUnsafe(64 * 1024);
      for (let position = this.#size; ; ) {
        const { bytesRead } = await this.handle.read(chunk, 0, chunk.length, position);
        if (bytesRead === 0) break;
        await tails.appendFile(chunk.subarray(0, bytesRead));
        position += bytesRead;
      }
      await tails.appendFile("\n");
      if (durable) await tails.sync();
    } finally {
      await tails.close();
    }
    if (durable) await syncDirectory(paths.directory);
    await this.handle.truncate(this.#size);
  }

  #isWasteful({ deadShare, minDeadBytes }: typeof WHILE_OPEN): boolean {
    const { liveBytes } = this.catalog;
    const deadBytes = this.#size - liveBytes;
    return (
      deadBytes > Math.max(liveBytes * deadShare, minDeadBytes) && this.#size >= this.#noRewriteBelowBytes
    );
  }

  /** @param changes Given for a file that cannot go on as it is: one of format 1, or one that is redacted. */
  #rewrite(changes?: Changes): Promise<void> {
    const done = this.#replaceFile(changes)
      .catch((error: unknown) => this.#fail(error))
      .finally(() => {
        this.#rewriting = undefined;
      });
    this.#rewriting = done.catch(() => {});
    return done;
  }

  /** Replaces the file with its live records. No commit runs meanwhile, so the new file misses nothing. */
  async #replaceFile(changes: Changes | undefined): Promise<void> {
    const { paths, durable } = this.#options;
    const old = { handle: this.handle, size: this.#size, catalog: this.catalog, lastSeq: this.lastSeq };
    const listed = this.#listedAfter(changes?.added ?? []);
    const source = { ...old, listed, checkPlace: () => this.#checkPlace() };
    const rewritten = await rewrite(paths, this.#header, durable, source, changes ?? {}).catch(
      (error: unknown) => {
        // If the system refuses, as on a full disk, the old file is as good.
        if (changes || !(error instanceof Error && "syscall" in error)) throw error;
      },
    );
    if (!rewritten) {
      this.#noRewriteBelowBytes = this.#size * RETRY_GROWTH;
      return;
    }
    const { draft, lastSeq, moveSlots } = rewritten;
    try {
      // Until the new name is safe, power loss brings the old file back, so syncs must still go to that one.
      if (durable) await syncDirectory(paths.directory);
      this.#identity = identify(draft.handle.fd);
    } catch (error) {
      await draft.handle.close();
      throw error;
    }
    this.handle = draft.handle;
    moveSlots();
    this.lastSeq = lastSeq;
    this.#listed = listed;
    this.#size = draft.size;
    this.#lineCount = draft.lineCount;
    this.#syncedLineCount = draft.lineCount;
    this.#unsureFrom = undefined;
    this.#noRewriteBelowBytes = 0;
    this.#wrote = true;
    // This waits for a sync that is still running on the old file.
    await old.handle.close();
  }
}
