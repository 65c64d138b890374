// From format 1 to 2, in one transaction, so a kill leaves either format whole.
//
// Keelson 0.1.0 checks the format only as it opens a store. But it names the column `last_seq` whenever it looks a
// session up, commits or ends an import. Format 2 calls that column `latest_seq`, so a process that is still alive
// fails at its next statement, and the fence costs a commit nothing.
import { Migration, migratedActiveAt, type SetWrite } from "@keelson/session";
import { applyWrites, indexWrites } from "./apply-writes.ts";
import type { Connection } from "./connection.ts";
import { restate } from "./listing.ts";
import { decodeName } from "./names.ts";
import { QUERIES } from "./queries.ts";
import type { AddressedRow, Row } from "./rows.ts";
import { FORMAT_VERSION, INDEX_TABLE, SHARED_TABLE, STANDING } from "./schema.ts";

/** Few, since a result or a call can be large. */
const PAGE_ROWS = 32;
const SESSIONS = `SELECT number, id, created_at, latest_seq FROM sessions
  WHERE number > ? AND id IS NOT NULL ORDER BY number LIMIT ${PAGE_ROWS}`;

const lastRowOf = (table: string) =>
  `SELECT seq, json FROM ${table} WHERE session = ? ORDER BY seq DESC LIMIT 1`;
const lastOwnSeqOf = (table: string) =>
  `SELECT coalesce(max(seq), 0) FROM ${table} WHERE session = ? AND namespace NOT GLOB 'keelson.*'`;

interface OldSession {
  readonly number: number;
  readonly id: string;
  readonly created_at: number;
  readonly latest_seq: number;
}

/** The store's format. Another process may migrate it at any time. */
export function formatOf(connection: Connection): number {
  return Number(connection.sql("PRAGMA user_version").pluck().get());
}

/** Call it within a write transaction. */
export function migrate(connection: Connection): void {
  if (formatOf(connection) >= FORMAT_VERSION) return;
  connection.exec(`ALTER TABLE sessions RENAME COLUMN last_seq TO latest_seq; ${INDEX_TABLE} ${SHARED_TABLE}
    PRAGMA user_version = ${FORMAT_VERSION}`);
  connection.exec(`DROP INDEX sessions_by_pending; ${STANDING}`);
  const sessions = connection.sql<OldSession>(SESSIONS);
  for (const session of paged<OldSession>((last) => sessions.all(last?.number ?? 0))) {
    addRows(connection, session);
    addStanding(connection, session);
  }
}

function addStanding(connection: Connection, { number, created_at: createdAt }: OldSession): void {
  const lastRows = ["entries", "usage"].map((table) => connection.sql<Row>(lastRowOf(table)).get(number));
  const ownSeqs = ["session_values", "list_items"].map(
    (table) => connection.sql<number>(lastOwnSeqOf(table)).pluck().get(number) ?? 0,
  );
  connection
    .sql(QUERIES.setActiveAt)
    .run(migratedActiveAt(createdAt, lastRows, Math.max(...ownSeqs)), number);
  restate(connection, number);
}

function addRows(connection: Connection, { number, id, latest_seq: oldSeq }: OldSession): void {
  let lastSeq = oldSeq;
  const store = (rows: readonly SetWrite[]) => {
    applyWrites(connection, number, rows, () => ++lastSeq);
    indexWrites(connection, decodeName(id), rows);
  };
  const migration = new Migration();
  const ledger = connection.sql<Row>(QUERIES.readUsage);
  for (const { seq, json } of paged<Row>((last) => ledger.all(number, last?.seq ?? 0, PAGE_ROWS)))
    store(migration.addJson(seq, json));
  const values = connection.sql<AddressedRow>(`${QUERIES.pageValues} LIMIT ${PAGE_ROWS}`);
  for (const namespace of Migration.namespaces) {
    const found = paged<AddressedRow>((last) => values.all(number, namespace, "", last?.key ?? null, ""));
    for (const { seq, key, json } of found)
      store(migration.addJson(seq, json, { namespace, key: decodeName(key) }));
  }
  store(migration.finish());
  connection.sql(QUERIES.advanceSession).run(lastSeq, number, oldSeq);
}

/** A connection cannot write while it streams a result, so rows are read a page at a time. */
function* paged<T>(read: (last: T | undefined) => T[]): Iterable<T> {
  for (let page = read(undefined); ; page = read(page.at(-1))) {
    yield* page;
    if (page.length < PAGE_ROWS) return;
  }
}
