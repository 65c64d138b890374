import type { ListAddress, ValueAddress } from "./addresses.ts";
import { checkAddress, checkBranchQuery, checkPage, checkText, normalizeWrite } from "./check-input.ts";
import { checkOptions } from "./check-options.ts";
import { BACKGROUND_CONTEXT, type Context, checkContext, enterContext } from "./context.ts";
import type { Entry } from "./entries.ts";
import { Closed, CommitRefused, InvalidInput, SessionReadOnly, StoreFailed } from "./errors.ts";
import { deepFreeze } from "./json.ts";
import { inTurns, WALK_PAGE, walkBranch, walkPages } from "./pages.ts";
import type { SharedStore } from "./shared-store.ts";
import { type SharedChange, type SharedOptions, updateShared } from "./shared-values.ts";
import { withSpendRows } from "./spend-rows.ts";
import type { BranchQuery, PageBounds, PageQuery, Scanned, Storage, Stored } from "./storage.ts";
import type { UsageRow } from "./usage.ts";
import { type Replacement, type SessionRecord, type Write, write } from "./writes.ts";

/** Commits from within a job on the mutation line. It trusts its writes to be frozen JSON. */
export type Commit = (writes: readonly Write[], context: Context) => Promise<void>;

/** The reads of a session. */
export type SessionReader = Pick<
  Session,
  | "getEntry"
  | "scanBranch"
  | "getValue"
  | "scanValues"
  | "readList"
  | "walkBranch"
  | "walkValues"
  | "walkList"
>;

/** An open session: a tree of entries, values, lists and a usage ledger. What it returns is frozen. */
export class Session {
  readonly id: string;
  readonly readOnly: boolean;
  readonly #storage: Storage;
  readonly #onClosed: () => void;
  readonly #shared: SharedStore | undefined;
  readonly #closer = new AbortController();
  #line: Promise<unknown> = Promise.resolve();
  #syncedSeq: number;
  #syncing: Promise<void> | undefined;
  /** The calls to the store that are off the line, and that `close` waits for. */
  readonly #calls = new Set<Promise<unknown>>();
  /** After a commit or sync of unknown outcome, memory and disk may disagree, so nothing more is written. */
  #failure: { readonly error: unknown } | undefined;
  #onFailure: (() => void) | undefined;
  readonly #failedReads = new WeakSet<StoreFailed>();
  #closing: Promise<void> | undefined;
  #released = false;

  /** Sessions come from a `Repo`. */
  constructor(id: string, storage: Storage, readOnly: boolean, onClosed: () => void, shared?: SharedStore) {
    this.id = id;
    this.readOnly = readOnly;
    this.#storage = storage;
    this.#onClosed = onClosed;
    this.#shared = shared;
    this.#syncedSeq = storage.lastSeq;
  }

  /** The `seq` of the last committed write. */
  get lastSeq(): number {
    return this.#storage.lastSeq;
  }

  /** Fires, with a `Closed` as its reason, when the session or its repo starts to close. */
  get closing(): AbortSignal {
    return this.#closer.signal;
  }

  /** Stores all the writes or none, and syncs them. */
  async commit(writes: readonly Write[], context: Context = BACKGROUND_CONTEXT): Promise<void> {
    enterContext(context);
    const normalized = writes.map(normalizeWrite);
    await this.mutate((commit) => commit(withSpendRows(normalized, this.lastSeq), context));
    await this.sync(context);
  }

  /**
   * Runs `job` on the mutation line: alone, after the jobs before it. A job reads, decides and commits. It must
   * not wait for outside work, nor for a later job.
   */
  mutate<T>(job: (commit: Commit) => Promise<T>): Promise<T> {
    if (this.#closing) return Promise.reject(this.#closedError());
    const run = () => job(this.#commit);
    const done = this.#line.then(run, run);
    this.#line = done;
    return done;
  }

  readonly #commit: Commit = async (writes, context) => {
    if (this.readOnly) throw new SessionReadOnly(this.id);
    const storage = this.#usable();
    if (writes.length === 0) return;
    try {
      await storage.commit(writes, context);
    } catch (error) {
      if (!(error instanceof CommitRefused)) this.#fail(error);
      throw error;
    }
  };

  /** Makes everything committed so far survive power loss. Concurrent callers share one flush. */
  async sync(context: Context = BACKGROUND_CONTEXT): Promise<void> {
    if (this.#syncedSeq < this.lastSeq) return this.#syncCommits(context);
    // The caller acts on what was synced before, which is worth nothing if the store has gone since.
    const confirming = this.#released ? undefined : this.#usable().confirm?.(context);
    if (!confirming) return;
    try {
      await this.#track(confirming);
    } catch (error) {
      this.#fail(error);
      throw error;
    }
  }

  async #track<T>(call: Promise<T>): Promise<T> {
    this.#calls.add(call);
    try {
      return await call;
    } finally {
      this.#calls.delete(call);
    }
  }

  async #syncCommits(context: Context): Promise<void> {
    const target = this.lastSeq;
    while (this.#syncedSeq < target) {
      this.#syncing ??= this.#flush(this.#usable(), context);
      await this.#syncing;
    }
  }

  async #flush(storage: Storage, context: Context): Promise<void> {
    // Jobs that are already on the line get their commits into this flush.
    await this.#line.catch(() => {});
    const seq = storage.lastSeq;
    try {
      if (this.#failure) throw this.#failure.error;
      await storage.sync(context);
      this.#syncedSeq = seq;
    } catch (error) {
      this.#fail(error);
      throw error;
    } finally {
      this.#syncing = undefined;
    }
  }

  /** The entry with this id, on any branch. */
  async getEntry(id: string, context: Context = BACKGROUND_CONTEXT): Promise<Entry | undefined> {
    return deepFreeze(
      await this.#read(context, (storage) => storage.getEntry(checkText(id, "An entry's id"), context)),
    );
  }

  /** Entries on the path from `query.from` towards the root. */
  async scanBranch(query: BranchQuery, context: Context = BACKGROUND_CONTEXT): Promise<Entry[]> {
    return this.#readPage(context, (storage) => storage.scanBranch(checkBranchQuery(query), context));
  }

  /** The entries of every branch, oldest first. */
  async scanEntries(page: PageQuery = {}, context: Context = BACKGROUND_CONTEXT): Promise<Entry[]> {
    return this.#readPage(context, (storage) => storage.scanEntries(checkPage(page), context));
  }

  /** The value at an address, if there is one. */
  async getValue<T>(address: ValueAddress<T>, context: Context = BACKGROUND_CONTEXT): Promise<T | undefined> {
    checkAddress(address);
    const stored = await this.#read(context, (storage) =>
      storage.getValue(address.namespace, address.key, context),
    );
    return deepFreeze(stored?.value) as T | undefined;
  }

  /** The values of the address's namespace whose keys start with its key, in key order. */
  async scanValues<T>(prefix: ValueAddress<T>, context: Context = BACKGROUND_CONTEXT): Promise<Scanned<T>[]> {
    checkAddress(prefix);
    const found = await this.#readPage(context, (storage) =>
      storage.scanValues(prefix.namespace, prefix.key, context),
    );
    return found as Scanned<T>[];
  }

  /** A list's items, oldest first. */
  async readList<T>(
    address: ListAddress<T>,
    page: PageQuery = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Stored<T>[]> {
    checkAddress(address);
    const items = await this.#readPage(context, (storage) =>
      storage.readList(address.namespace, address.key, checkPage(page), context),
    );
    return items as Stored<T>[];
  }

  /** The usage ledger, oldest row first. */
  async readUsage(page: PageQuery = {}, context: Context = BACKGROUND_CONTEXT): Promise<UsageRow[]> {
    return this.#readPage(context, (storage) => storage.readUsage(checkPage(page), context));
  }

  /** What `scanBranch` gives, read a page at a time. Like every walk, it holds about a megabyte and one item. */
  walkBranch(
    query: Omit<BranchQuery, "cursor">,
    context: Context = BACKGROUND_CONTEXT,
  ): AsyncIterable<Entry> {
    checkBranchQuery(query);
    if ("cursor" in query && query.cursor !== undefined) {
      throw new InvalidInput("A walk takes no cursor. Start it with from, and end it with stopAtId.");
    }
    return walkBranch(
      (page) => this.#readPage(context, (storage) => storage.scanBranch(page, context)),
      query,
    );
  }

  /** What `scanEntries` gives, read a page at a time. */
  walkEntries(context: Context = BACKGROUND_CONTEXT): AsyncIterable<Entry> {
    return this.#walkBySeq(0, context, (storage, page) => storage.scanEntries(page, context));
  }

  /** What `scanValues` gives, read a page at a time. Only ASCII keys of up to 200 characters keep their order. */
  walkValues<T>(prefix: ValueAddress<T>, context: Context = BACKGROUND_CONTEXT): AsyncIterable<Scanned<T>> {
    checkAddress(prefix);
    const { namespace, key } = prefix;
    return walkPages<Scanned<unknown>>((last) =>
      this.#readPage(context, async (storage) => {
        if (!storage.pageValues) return last ? [] : storage.scanValues(namespace, key, context);
        return storage.pageValues(namespace, key, { ...WALK_PAGE, cursor: last?.key }, context);
      }),
    ) as AsyncIterable<Scanned<T>>;
  }

  /** What `readList` gives, read a page at a time. */
  walkList<T>(address: ListAddress<T>, context: Context = BACKGROUND_CONTEXT): AsyncIterable<Stored<T>> {
    checkAddress(address);
    return this.#walkBySeq(0, context, (storage, page) =>
      storage.readList(address.namespace, address.key, page, context),
    ) as AsyncIterable<Stored<T>>;
  }

  /** What `readUsage` gives, read a page at a time. */
  walkUsage(
    after: Pick<PageQuery, "cursor"> = {},
    context: Context = BACKGROUND_CONTEXT,
  ): AsyncIterable<UsageRow> {
    const { cursor = 0 } = checkPage(checkOptions(after, "a walk", ["cursor"]));
    return this.#walkBySeq(cursor, context, (storage, page) => storage.readUsage(page, context));
  }

  #walkBySeq<T extends { readonly seq: number }>(
    afterSeq: number,
    context: Context,
    read: (storage: Storage, page: PageQuery & PageBounds) => Promise<T[]>,
  ): AsyncIterable<T> {
    return walkPages((last) =>
      this.#readPage(context, (storage) => read(storage, { ...WALK_PAGE, cursor: last?.seq ?? afterSeq })),
    );
  }

  async #readPage<T>(context: Context, read: (storage: Storage) => Promise<T[]>): Promise<T[]> {
    return (await this.#read(context, read)).map(deepFreeze);
  }

  async #read<T>(context: Context, read: (storage: Storage) => Promise<T>): Promise<T> {
    const storage = this.#usable();
    checkContext(context);
    try {
      return await read(storage);
    } catch (error) {
      if (error instanceof StoreFailed) this.#failedReads.add(error);
      throw error;
    }
  }

  /** Sets a value, in a commit of its own. */
  setValue<T>(address: ValueAddress<T>, value: NoInfer<T>, context?: Context): Promise<void> {
    return this.commit([write.set(address, value)], context);
  }

  /** Deletes a value, in a commit of its own. */
  deleteValue(address: ValueAddress<unknown>, context?: Context): Promise<void> {
    return this.commit([write.delete(address)], context);
  }

  /** Appends an item to a list, in a commit of its own. */
  appendList<T>(address: ListAddress<T>, item: NoInfer<T>, context?: Context): Promise<void> {
    return this.commit([write.append(address, item)], context);
  }

  /** Deletes a whole list, in a commit of its own. */
  deleteList(address: ListAddress<unknown>, context?: Context): Promise<void> {
    return this.commit([write.deleteList(address)], context);
  }

  /** Whether the backend has what `updateShared` needs. */
  get hasSharedValues(): boolean {
    return this.#shared !== undefined;
  }

  /** As `Repo.updateShared`. It is no part of any commit of this session, and does not wait for the line. */
  async updateShared<T, Result>(
    keys: readonly string[],
    change: SharedChange<T, Result>,
    options: SharedOptions = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result> {
    if (this.readOnly) throw new SessionReadOnly(this.id);
    this.#usable();
    checkContext(context);
    return this.#track(updateShared(this.#shared, keys, change, options));
  }

  /** Closes the session once the jobs on its line are done, and frees it for another writer. */
  close(context: Context = BACKGROUND_CONTEXT): Promise<void> {
    this.#closing ??= this.#release(context);
    if (!this.#closer.signal.aborted) this.#closer.abort(this.#closedError());
    return this.#closing;
  }

  async #release(context: Context): Promise<void> {
    await this.#line.catch(() => {});
    try {
      if (!this.#failure) await this.#syncCommits(context);
    } finally {
      await this.#syncing?.catch(() => {});
      this.#released = true;
      await Promise.allSettled(this.#calls);
      await this.#storage.close(context).finally(this.#onClosed);
    }
  }

  /** Whether `error` is the store's failure to answer a read of this session, and not of another that a tool uses. */
  static isFailedRead(session: Session, error: unknown): boolean {
    return error instanceof StoreFailed && session.#failedReads.has(error);
  }

  /** Whether `job`, which `mutate` returned, is on the line with none behind it. For the runtime's shared commits. */
  static isLastJob(session: Session, job: Promise<unknown>): boolean {
    return session.#line === job;
  }

  /**
   * Stores a redaction's records, from within a job on the line. It trusts them to be frozen JSON.
   * Even with none the files are cleared, since they may hold a copy that has been deleted since an earlier redaction.
   * @throws InvalidInput, with nothing changed, if the backend cannot do that.
   */
  static async replace(session: Session, records: readonly Replacement[], context: Context): Promise<void> {
    if (session.readOnly) throw new SessionReadOnly(session.id);
    const storage = session.#usable();
    if (!storage.replace) {
      throw new InvalidInput(
        "This backend cannot redact, since its Storage has no replace. Add that, or delete the session.",
      );
    }
    await storage.replace(records, context).catch((error: unknown) => {
      session.#fail(error);
      throw error;
    });
  }

  /** After `replace` and a sync: removes the old text from the store's files. A failure leaves the session usable. */
  static async erase(session: Session, context: Context): Promise<void> {
    const erasing = session.#usable().erase?.(context);
    if (erasing) await session.#track(erasing);
  }

  /** Every live record. Only a read-only session holds still for long enough, so users call `Repo.export`. */
  static dump(session: Session, context: Context): AsyncIterable<SessionRecord> {
    return inTurns(session.#usable().dump(context));
  }

  /** For hosts: calls back when a commit or a sync has failed so that the session can no longer be used. */
  static onFailure(session: Session, listener: () => void): void {
    session.#onFailure = listener;
  }

  #fail(error: unknown): void {
    this.#failure ??= { error };
    this.#onFailure?.();
  }

  #usable(): Storage {
    if (this.#released) throw this.#closedError();
    if (this.#failure) throw this.#failure.error;
    return this.#storage;
  }

  #closedError(): Closed {
    return new Closed(`Session ${JSON.stringify(this.id)} is closed. Open it again to go on.`);
  }
}
