import type { Context } from "./context.ts";
import type { Entry, EntryType } from "./entries.ts";
import type { BareSessionInfo, ListQuery, SessionInfo } from "./session-info.ts";
import type { SharedStore } from "./shared-store.ts";
import type { UsageRow } from "./usage.ts";
import type { Replacement, SessionRecord, Write } from "./writes.ts";

/** Selects entries on the path from one entry towards the root. */
export interface BranchQuery {
  /** Where the walk starts; this entry is included. */
  readonly from: string;
  /** The walk ends at the first entry of this type, which is included. */
  readonly stopAtType?: EntryType;
  /** The walk ends at this entry, which is included. */
  readonly stopAtId?: string;
  /** Returns only entries of this type. */
  readonly type?: EntryType;
  /** Returns only custom entries of this custom type. */
  readonly customType?: string;
  /** Defaults to `newestFirst`. */
  readonly order?: "newestFirst" | "oldestFirst";
  readonly limit?: number;
  /** The id of the previous page's last entry. */
  readonly cursor?: string;
}

/** Selects a page of something that is ordered by `seq`. */
export interface PageQuery {
  readonly limit?: number;
  /** The `seq` of the previous page's last item. */
  readonly cursor?: number;
}

/** How much a backend is asked for at once. */
export interface PageBounds {
  readonly limit?: number;
  /**
   * The page ends with the item that brings its JSON to about this size, so one item always fits. Only a caller that
   * reads on after a short page gives it, and never with `oldestFirst`.
   */
  readonly maxBytes?: number;
}

/** Selects a page of values. */
export interface ValuePage extends PageBounds {
  /** The key of the previous page's last value. It need not exist any more. */
  readonly cursor?: string;
}

/** A value or a list item, with the `seq` of the write that stored it. */
export interface Stored<T> {
  readonly seq: number;
  readonly value: T;
}

/** A value that a prefix scan found. */
export interface Scanned<T> extends Stored<T> {
  readonly key: string;
}

/**
 * One open session of a backend. Its `Session` hands it frozen JSON, starts one commit at a time, and calls
 * nothing after `close` or after a commit that failed other than by `CommitRefused`. Reads and one `sync` may
 * overlap a commit. A context is there for its trace: a backend never acts on its signal.
 */
export interface Storage {
  /** The `seq` of the last committed write, or 0. Each write takes the next. */
  readonly lastSeq: number;
  /**
   * Stores all the writes or none. Once it resolves, they survive the death of the process.
   * @throws CommitRefused for a duplicate entry id, a duplicate usage id or a missing parent.
   */
  commit(writes: readonly Write[], context: Context): Promise<void>;
  /** Makes every commit that has resolved survive power loss. It fails if the store was removed or replaced. */
  sync(context: Context): Promise<void>;
  /**
   * Takes the place of `sync` when there is nothing new to flush. It fails if the store was removed or replaced. On a
   * view it flushes what the view shows, since the writer may not have.
   */
  confirm?(context: Context): Promise<void>;
  /**
   * For `redact`, which is refused without it. It is a commit that takes one `seq`, and that changes what these records
   * hold. Each exists, and keeps its `seq`, id, address, parent and types. None is a pending mark or a row of the index.
   */
  replace?(records: readonly Replacement[], context: Context): Promise<void>;
  /**
   * Follows a `replace` that is synced, and removes from the store's files what was replaced or deleted. It may overlap
   * a commit. If it is cut short, the next writer to open the store finishes it.
   * @throws NotErased if a view keeps the old text in them.
   */
  erase?(context: Context): Promise<void>;
  getEntry(id: string, context: Context): Promise<Entry | undefined>;
  /** @throws EntryNotFound if `from` or `cursor` names no entry. */
  scanBranch(query: BranchQuery & PageBounds, context: Context): Promise<Entry[]>;
  /** The entries of every branch, in `seq` order. */
  scanEntries(page: PageQuery & PageBounds, context: Context): Promise<Entry[]>;
  getValue(namespace: string, key: string, context: Context): Promise<Stored<unknown> | undefined>;
  /** The namespace's values whose keys start with `keyPrefix`, in `compareKeys` order. */
  scanValues(namespace: string, keyPrefix: string, context: Context): Promise<Scanned<unknown>[]>;
  /**
   * A page of the same values. ASCII keys of up to 200 characters come in order, and others in any one order. Without
   * this, a walk holds them all at once.
   */
  pageValues?(
    namespace: string,
    keyPrefix: string,
    page: ValuePage,
    context: Context,
  ): Promise<Scanned<unknown>[]>;
  readList(
    namespace: string,
    key: string,
    page: PageQuery & PageBounds,
    context: Context,
  ): Promise<Stored<unknown>[]>;
  readUsage(page: PageQuery & PageBounds, context: Context): Promise<UsageRow[]>;
  /**
   * Every live record, without holding them all in memory. Entries come in `seq` order, and so do usage rows
   * and each list's items. No commit runs meanwhile.
   */
  dump(context: Context): AsyncIterable<SessionRecord>;
  /** Releases the session, and its writer lock. */
  close(context: Context): Promise<void>;
}

/**
 * How a session is opened. `read` gives an unchanging view of it as of that moment, takes no lock and changes
 * nothing. The others take the writer lock: `write` needs the session to exist, `create` makes it if it is
 * missing, and `createNew` needs it to be missing.
 */
export type OpenMode = "read" | "write" | "create" | "createNew";

/** Selects rows of the index. They are ordered by key and then by session id, each as `compareKeys` does. */
export interface IndexQuery {
  /**
   * Only the sessions whose id starts with this. Rows then come session by session, with the ids ascending, and
   * `order` is that of the keys within each. It costs a look at each such session, and nothing for the others.
   */
  readonly sessionPrefix?: string;
  /**
   * Reads these folders of keys as one. Each ends with a slash, and none is inside another. The order, `prefix`, `from`
   * and `before` then go by a key's name: what follows its folder. A session must not use one name in two of them.
   */
  readonly folders?: readonly string[];
  /** Only the keys that start with this. */
  readonly prefix?: string;
  /** Only this key and those after it. */
  readonly from?: string;
  /** Only the keys before this one. */
  readonly before?: string;
  /** Defaults to `ascending`. */
  readonly order?: "ascending" | "descending";
  readonly limit?: number;
  /** The previous page's last row. It need not exist any more. */
  readonly cursor?: { readonly key: string; readonly sessionId: string };
}

/** A value that a session holds in `INDEX_NAMESPACE`. */
export interface IndexRow {
  readonly sessionId: string;
  readonly key: string;
  readonly value: unknown;
}

/** Differs once its session has been committed to, and means nothing else. Undefined if there is no such session. */
export type Revision = string | number | undefined;

/**
 * Deletes a session if, under its writer lock, it still has this revision. Says whether it did.
 * @throws SessionNotFound or SessionInUse.
 */
export type DeleteUnchanged = (id: string, revision: NonNullable<Revision>) => Promise<boolean>;

/** A storage backend: a set of sessions. `new Repo(store)` makes it usable. */
export interface Store {
  /** @throws SessionNotFound, SessionExists, SessionInUse, StoreCorrupt or FormatTooNew. */
  open(id: string, mode: OpenMode, context: Context): Promise<Storage>;
  /**
   * Makes a new session from records in `dump` order, keeping their `seq`. It appears whole and synced, or not
   * at all, even if `records` throws or the process dies.
   * @throws SessionExists, SessionInUse or CommitRefused.
   */
  restore(id: string, records: AsyncIterable<SessionRecord>, context: Context): Promise<void>;
  /** If what it gives is bare, a `Repo` reads the rest from each session. */
  list(query: ListQuery, context: Context): Promise<(SessionInfo | BareSessionInfo)[]>;
  /**
   * The values in `INDEX_NAMESPACE`, across sessions, as of every commit that has resolved in any process.
   * @throws MigrationNeeded if the store has a format without the index.
   */
  scanIndex(query: IndexQuery, context: Context): Promise<IndexRow[]>;
  /** The revision of each session, in the order of `ids`. Without this, a `Repo` opens a view of each. */
  revisions?(ids: readonly string[], context: Context): Promise<Revision[]>;
  /**
   * Brings the store to this release's format, wholly or not at all. Whatever writes to the store does so first.
   * Without this, `Repo.migrate` looks for pending sessions that lack their rows.
   */
  migrate?(context: Context): Promise<void>;
  /** @throws SessionNotFound or SessionInUse. */
  delete(id: string, context: Context): Promise<void>;
  /**
   * Lends `work` a way to delete sessions, one at a time. What an erasure costs for the whole store is paid once, when
   * `work` settles, whether or not it succeeds. Without this, `prune` is refused.
   */
  deleteMany?(work: (remove: DeleteUnchanged) => Promise<void>, context: Context): Promise<void>;
  /**
   * Deletes a session that was left empty at `lastSeq`, unless it has been committed to since. There is nothing to erase.
   * @throws SessionNotFound or SessionInUse.
   */
  discard?(id: string, lastSeq: number, context: Context): Promise<void>;
  /** The values that all sessions share. Without this, the store cannot count quotas. */
  readonly shared?: SharedStore;
  /** Called once, after every session was closed. */
  close(context: Context): Promise<void>;
}
