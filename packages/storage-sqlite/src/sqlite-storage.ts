import {
  ActivityPace,
  type BranchQuery,
  type Entry,
  fitPage,
  type PageBounds,
  type PageQuery,
  type Replacement,
  SessionInUse,
  type SessionRecord,
  type Storage,
  type ValuePage,
  type Write,
} from "@keelson/session";
import { applyWrites, indexWrites, replaceRecords } from "./apply-writes.ts";
import { type Connection, explain } from "./connection.ts";
import type { GroupCommit } from "./group-commit.ts";
import { decodeName, encodeName, prefixRanges } from "./names.ts";
import { NO_LIMIT, QUERIES } from "./queries.ts";
import {
  type AddressedRow,
  type EntryRow,
  type IdentifiedRow,
  type Row,
  toEntry,
  toStored,
  toUsage,
} from "./rows.ts";
import { scanBranch } from "./scan-branch.ts";

/** Where a session is in its file. */
export interface SessionRow {
  readonly number: number;
  readonly lastSeq: number;
}

/** What a session needs of its store. */
export interface Upkeep {
  readonly commits: GroupCommit;
  sync(): Promise<void>;
  /** Removes what has been deleted or replaced from the files. */
  erase(): Promise<void>;
}

type KeyedRow = Row & { readonly key: string };

/** One open session. A writer shares its store's connection; a reader has its own, held on one snapshot. */
export class SqliteStorage implements Storage {
  lastSeq: number;
  readonly #id: string;
  readonly #number: number;
  readonly #connection: Connection;
  readonly #release: () => unknown;
  readonly #upkeep: Upkeep;
  readonly #activity = new ActivityPace();

  constructor(id: string, row: SessionRow, connection: Connection, release: () => unknown, upkeep: Upkeep) {
    this.lastSeq = row.lastSeq;
    this.#id = id;
    this.#number = row.number;
    this.#connection = connection;
    this.#release = release;
    this.#upkeep = upkeep;
  }

  commit(writes: readonly Write[]) {
    const now = Date.now();
    const isActive = this.#activity.counts(writes, now);
    return this.#advance(writes.length, (before) => {
      applyWrites(this.#connection, this.#number, writes, (_, index) => before + 1 + index);
      indexWrites(this.#connection, this.#id, writes);
      if (isActive) this.#connection.sql(QUERIES.setActiveAt).run(now, this.#number);
    });
  }

  replace(records: readonly Replacement[]) {
    return this.#advance(1, () => replaceRecords(this.#connection, this.#number, records));
  }

  /** One transaction that takes `count` seqs. */
  async #advance(count: number, change: (lastSeq: number) => void) {
    const before = this.lastSeq;
    const after = before + count;
    const advance = () => {
      // Two writers can meet if a lock file is deleted just after it was checked. The one that is behind stops here.
      const { changes } = this.#connection.sql(QUERIES.advanceSession).run(after, this.#number, before);
      if (changes === 0) throw new SessionInUse(this.#id);
      change(before);
    };
    await this.#upkeep.commits.write(advance, this.#number);
    this.lastSeq = after;
  }

  async sync() {
    await this.#upkeep.sync();
  }

  async erase() {
    await this.#upkeep.erase();
  }

  async confirm() {
    // A view may show a commit that its writer has not synced, and may never.
    await (this.#connection.mode === "write" ? this.#connection.confirm() : this.sync());
  }

  getEntry(id: string) {
    return this.#find(QUERIES.getEntry, [encodeName(id)], withSeq);
  }

  scanBranch(query: BranchQuery) {
    return this.#connection.read(() => scanBranch(this.#connection, this.#number, this.#id, query));
  }

  scanEntries(page: PageQuery) {
    return this.#page(QUERIES.scanEntries, [], page, withSeq);
  }

  getValue(namespace: string, key: string) {
    return this.#find(QUERIES.getValue, [encodeName(namespace), encodeName(key)], toStored);
  }

  scanValues(namespace: string, keyPrefix: string) {
    return this.#connection.read(() => {
      const scan = this.#connection.sql<KeyedRow>(QUERIES.scanValues);
      return prefixRanges(keyPrefix)
        .flatMap(({ first, last }) => scan.all(this.#number, encodeName(namespace), first, last))
        .map(toScanned);
    });
  }

  pageValues(namespace: string, keyPrefix: string, page: ValuePage) {
    const after = page.cursor === undefined ? null : encodeName(page.cursor);
    return this.#connection.read(() => {
      const scan = this.#connection.sql<KeyedRow>(QUERIES.pageValues);
      for (const { first, last } of prefixRanges(keyPrefix)) {
        const rows = fitPage(
          scan.iterate(this.#number, encodeName(namespace), first, after, last),
          page,
          sizeOf,
        );
        if (rows.length > 0) return rows.map(toScanned);
      }
      return [];
    });
  }

  readList(namespace: string, key: string, page: PageQuery) {
    return this.#page(QUERIES.readList, [encodeName(namespace), encodeName(key)], page, toStored);
  }

  readUsage(page: PageQuery) {
    return this.#page(QUERIES.readUsage, [], page, (row: IdentifiedRow) => toUsage(row, { seq: row.seq }));
  }

  async *dump(): AsyncIterable<SessionRecord> {
    // A stream would stop the other writers on a shared connection.
    const shared = this.#connection.mode === "write";
    const connection = shared ? await this.#connection.view() : this.#connection;
    try {
      for (const row of connection.stream<EntryRow>(QUERIES.scanEntries, this.#number, ...bounds({}))) {
        yield { type: "entry", seq: row.seq, entry: toEntry(row, {}) };
      }
      for (const row of connection.stream<IdentifiedRow>(QUERIES.readUsage, this.#number, ...bounds({}))) {
        yield { type: "usage", seq: row.seq, row: toUsage(row, {}) };
      }
      for (const type of ["set", "append"] as const) {
        const query = type === "set" ? QUERIES.allValues : QUERIES.allItems;
        for (const row of connection.stream<AddressedRow>(query, this.#number)) {
          yield { type, namespace: decodeName(row.namespace), key: decodeName(row.key), ...toStored(row) };
        }
      }
    } catch (error) {
      throw explain(connection.path, error);
    } finally {
      if (shared) connection.close();
    }
  }

  async close() {
    await this.#release();
  }

  #page<R extends Row, T>(
    query: string,
    address: string[],
    page: PageQuery & PageBounds,
    convert: (row: R) => T,
  ) {
    return this.#connection.read(() => {
      const select = this.#connection.sql<R>(query);
      const parameters = [this.#number, ...address, ...bounds(page)];
      // Rows come faster all at once.
      if (page.maxBytes === undefined) return select.all(...parameters).map(convert);
      return fitPage(select.iterate(...parameters), page, sizeOf).map(convert);
    });
  }

  async #find<R, T>(query: string, key: string[], convert: (row: R) => T): Promise<T | undefined> {
    const connection = this.#connection;
    const row = await connection.lookUp(() => connection.sql<R>(query).get(this.#number, ...key));
    try {
      return row && convert(row);
    } catch (error) {
      throw explain(connection.path, error);
    }
  }
}

function withSeq(row: EntryRow): Entry {
  return toEntry(row, { seq: row.seq });
}

function toScanned(row: KeyedRow) {
  return { key: decodeName(row.key), ...toStored(row) };
}

function sizeOf(row: Row): number {
  return row.json.length;
}

function bounds({ cursor = 0, limit = NO_LIMIT }: PageQuery): number[] {
  return [cursor, limit];
}
