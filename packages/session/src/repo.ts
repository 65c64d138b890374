import { checkFlags, checkIndexQuery, checkName, checkTexts, checkWrite } from "./check-input.ts";
import { checkOptions } from "./check-options.ts";
import { BACKGROUND_CONTEXT, type Context, enterContext } from "./context.ts";
import { Closed, InvalidInput, SessionInUse, SessionNotFound } from "./errors.ts";
import { type FoundRuns, findRuns, type RunQuery } from "./find-runs.ts";
import { type ForkOptions, forkRecords } from "./fork.ts";
import { newId } from "./ids.ts";
import { deepFreeze } from "./json.ts";
import { refuseLossy } from "./json-replacers.ts";
import { listByOpening } from "./list-by-opening.ts";
import { checkSessionQuery } from "./listing.ts";
import { migrateRecords, missingRows, sessionsWithoutRows } from "./migration.ts";
import { type Pruned, type PruneOptions, prune } from "./prune.ts";
import { Session } from "./session.ts";
import type { SessionInfo, SessionQuery } from "./session-info.ts";
import { type SharedChange, type SharedOptions, scanShared, updateShared } from "./shared-values.ts";
import type { Spend, SpendQuery } from "./spend-groups.ts";
import type { IndexQuery, IndexRow, OpenMode, Revision, Store } from "./storage.ts";
import { sumSpend } from "./sum-spend.ts";
import type { SessionRecord } from "./writes.ts";

/** How to open a session. */
export interface OpenOptions {
  /** Makes the session if it does not exist. */
  readonly create?: boolean;
  /** Gives an unchanging view of the session as it is now, beside its writer. Close it when you are done. */
  readonly readOnly?: boolean;
}

/** Options that every disk backend takes. */
export interface RepoOptions {
  /** `power` (the default) survives power loss. `process` never syncs, and survives only a crash. */
  readonly durability?: "power" | "process";
}

/** For backends: whether these options ask for syncs. */
export function wantsSyncs({ durability = "power" }: RepoOptions): boolean {
  if (durability !== "power" && durability !== "process") {
    throw new InvalidInput(`durability is ${JSON.stringify(durability)}. Pass "power" or "process".`);
  }
  return durability === "power";
}

/** The sessions of one store. */
export class Repo {
  readonly #store: Store;
  readonly #sessions = new Set<Session>();
  readonly #calls = new Set<Promise<unknown>>();
  #closing: Promise<void> | undefined;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Opens a session, as its only writer unless `readOnly`. */
  async open(id: string, options: OpenOptions = {}, context: Context = BACKGROUND_CONTEXT): Promise<Session> {
    checkFlags(checkOptions(options, "open", ["create", "readOnly"]), "create", "readOnly");
    if (options.readOnly && options.create) {
      throw new InvalidInput("A read-only open cannot create a session. Pass only one of the two options.");
    }
    return this.#open(id, options.readOnly ? "read" : options.create ? "create" : "write", context);
  }

  /** Makes a new session and opens it. */
  async create(
    options: { readonly id?: string } = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Session> {
    const { id = newId() } = checkOptions(options, "create", ["id"]);
    return this.#open(id, "createNew", context);
  }

  /** Lists sessions, without opening them. */
  async list(query: SessionQuery = {}, context: Context = BACKGROUND_CONTEXT): Promise<SessionInfo[]> {
    const checked = checkSessionQuery(query);
    return this.#call(context, async () => {
      const found = await this.#store.list(checked, context);
      return found.every((info) => "status" in info) ? found : listByOpening(this.#store, checked, context);
    });
  }

  /**
   * Finds runs across sessions, newest first, without opening any.
   * @throws MigrationNeeded on a store of format 1.
   */
  runs(query: RunQuery = {}, context: Context = BACKGROUND_CONTEXT): Promise<FoundRuns> {
    return this.#call(context, () => findRuns((page) => this.scanIndex(page, context), query));
  }

  /**
   * Sums the ledgers of sessions, open runs included.
   * @throws MigrationNeeded on a store of format 1.
   */
  spend(query: SpendQuery = {}, context: Context = BACKGROUND_CONTEXT): Promise<Spend> {
    return this.#call(context, () => sumSpend(this, query, context));
  }

  /**
   * Reads the index across sessions, without opening them.
   * @throws MigrationNeeded on a store of format 1.
   */
  async scanIndex(query: IndexQuery = {}, context: Context = BACKGROUND_CONTEXT): Promise<IndexRow[]> {
    checkIndexQuery(query);
    return (await this.#call(context, () => this.#indexed().scanIndex(query, context))).map(deepFreeze);
  }

  /** For each id, a mark that differs once the session has been committed to, or undefined if there is none. */
  revisions(ids: readonly string[], context: Context = BACKGROUND_CONTEXT): Promise<Revision[]> {
    return this.#call(context, async () => {
      if (!Array.isArray(ids)) throw new InvalidInput("ids is not an array. Pass an array of session ids.");
      for (const id of ids) checkName(id, "A session id");
      if (this.#store.revisions) return this.#store.revisions(ids, context);
      const revisions: Revision[] = [];
      for (const id of ids) {
        const view = await this.#store.open(id, "read", context).catch((error: unknown) => {
          if (!(error instanceof SessionNotFound)) throw error;
        });
        revisions.push(view?.lastSeq);
        await view?.close(context);
      }
      return revisions;
    });
  }

  /** Reads or changes values that all the store's sessions and processes share, in one atomic step. */
  updateShared<T, Result>(
    keys: readonly string[],
    change: SharedChange<T, Result>,
    options: SharedOptions = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<Result> {
    return this.#call(context, () => updateShared(this.#store.shared, keys, change, options));
  }

  /** Shows `visit` each shared value whose key starts with `prefix`, in any order, with the store's time. */
  scanShared<T>(
    prefix: string,
    visit: (value: T, now: number) => void,
    options: SharedOptions = {},
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<void> {
    return this.#call(context, () => scanShared(this.#store.shared, prefix, visit, options, context));
  }

  /** Brings a store of an older format to the present one, as the first open for writing would. It may be repeated. */
  migrate(context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return this.#call(context, async () => {
      if (this.#store.migrate) return this.#store.migrate(context);
      for await (const id of sessionsWithoutRows(this.#indexed(), context)) {
        try {
          await (await this.#open(id, "write", context)).close(context);
        } catch (error) {
          // Its writer has migrated it, by opening it.
          if (!(error instanceof SessionNotFound || error instanceof SessionInUse)) throw error;
        }
      }
    });
  }

  /** Copies a session, or one branch of it, into a new one and opens that. The source may be in use. */
  async fork(id: string, options: ForkOptions = {}, context: Context = BACKGROUND_CONTEXT): Promise<Session> {
    const { id: forkId = newId() } = checkTexts(checkOptions(options, "fork", ["lane", "at", "id"]), "lane");
    const source = await this.#open(id, "read", context);
    try {
      await this.import(forkId, forkRecords(source, options, context), context);
    } finally {
      await source.close(context);
    }
    return this.#open(forkId, "write", context);
  }

  /** Streams all that a session holds at this moment, open operations included. It may be in use. */
  async *export(id: string, context: Context = BACKGROUND_CONTEXT): AsyncIterable<SessionRecord> {
    const source = await this.#open(id, "read", context);
    try {
      for await (const record of Session.dump(source, context)) {
        context.abortSignal?.throwIfAborted();
        yield record;
      }
    } finally {
      await source.close(context);
    }
  }

  /** Makes a new session from what `export` gave, on any backend. It appears whole or not at all. */
  import(
    id: string,
    records: AsyncIterable<SessionRecord> | Iterable<SessionRecord>,
    context: Context = BACKGROUND_CONTEXT,
  ): Promise<void> {
    return this.#call(context, () =>
      this.#store.restore(
        checkName(id, "A session id"),
        migrateRecords(checkRecords(records, context)),
        context,
      ),
    );
  }

  /** Deletes a session that no writer holds. */
  delete(id: string, context: Context = BACKGROUND_CONTEXT): Promise<void> {
    return this.#call(context, () => this.#store.delete(checkName(id, "A session id"), context));
  }

  /**
   * Deletes the sessions that have been idle for a time. It leaves any that has unfinished work, a timer, a result that
   * was not delivered or a writer. The context's signal stops it, and it can be repeated.
   */
  prune(options: PruneOptions, context: Context = BACKGROUND_CONTEXT): Promise<Pruned> {
    return this.#call(context, () => prune(this, this.#store, options, context));
  }

  /** For hosts: takes back a session that was left empty at `lastSeq`, unless it has been committed to since. */
  static discard(repo: Repo, id: string, lastSeq: number): Promise<void> {
    return repo.#call(BACKGROUND_CONTEXT, async () => repo.#store.discard?.(id, lastSeq, BACKGROUND_CONTEXT));
  }

  /** Closes the open sessions, then the store. */
  close(context: Context = BACKGROUND_CONTEXT): Promise<void> {
    this.#closing ??= this.#release(context);
    return this.#closing;
  }

  async #release(context: Context): Promise<void> {
    await Promise.allSettled(this.#calls);
    const closed = await Promise.allSettled([...this.#sessions].map((session) => session.close(context)));
    await this.#store.close(context);
    for (const result of closed) if (result.status === "rejected") throw result.reason;
  }

  #open(id: string, mode: OpenMode, context: Context): Promise<Session> {
    return this.#call(context, async () => {
      const storage = await this.#store.open(checkName(id, "A session id"), mode, context);
      const forget = () => this.#sessions.delete(session);
      const session: Session = new Session(id, storage, mode === "read", forget, this.#store.shared);
      this.#sessions.add(session);
      try {
        const rows =
          mode === "read" || this.#store.migrate ? [] : await missingRows(session, storage, context);
        if (rows.length > 0) await session.commit(rows, context);
      } catch (error) {
        // The first error is the one that explains.
        await session.close(context).catch(() => {});
        throw error;
      }
      return session;
    });
  }

  #indexed(): Store {
    if (typeof this.#store.scanIndex === "function") return this.#store;
    throw new InvalidInput("This storage backend has no scanIndex. Upgrade it to one that keeps the index.");
  }

  /** Tracks a call to the store, so that `close` does not pull the store from under it. */
  async #call<T>(context: Context, run: () => Promise<T>): Promise<T> {
    if (this.#closing) throw new Closed("The repo is closed. Open it again to go on.");
    enterContext(context);
    const call = run();
    this.#calls.add(call);
    try {
      return await call;
    } finally {
      this.#calls.delete(call);
    }
  }
}

async function* checkRecords(
  records: AsyncIterable<SessionRecord> | Iterable<SessionRecord>,
  context: Context,
): AsyncIterable<SessionRecord> {
  const lastSeqs = new Map<string, number>();
  for await (const given of records) {
    context.abortSignal?.throwIfAborted();
    const record = checkWrite(copyRecord(given));
    const holdsValue = (record.type === "set" || record.type === "append") && record.value !== undefined;
    const adds = record.type === "entry" || record.type === "usage" || holdsValue;
    if (!adds) throw new InvalidInput("A record has no value. Import what export gave, unchanged.");
    const series = record.type === "append" ? JSON.stringify([record.namespace, record.key]) : record.type;
    if (!Number.isSafeInteger(record.seq) || record.seq <= (lastSeqs.get(series) ?? 0)) {
      throw new InvalidInput(
        `A record's seq (${record.seq}) is out of order. Import what export gave, unchanged.`,
      );
    }
    if (record.type !== "set") lastSeqs.set(series, record.seq);
    yield record;
  }
}

/** Unlike `toJson` this sets no limits, since what the runtime once stored must be able to move. */
function copyRecord(record: SessionRecord): SessionRecord {
  try {
    return deepFreeze(JSON.parse(JSON.stringify(record, refuseLossy)));
  } catch (cause) {
    throw new InvalidInput("A record is not JSON. Import what export gave, unchanged.", { cause });
  }
}
