// From format 1 to 2, in one transaction, so a kill leaves either format whole.
//
// Every write to a session changes its row in `sessions`, so locking that table waits for the commits under way and
// holds back the rest. No lock is taken that a reader would meet, since the caller may itself have a view open.
// Keelson 0.1.0 checks the format only as it opens a store, so triggers refuse whatever it sends afterwards: its
// connections do not set `keelson.format`. Its leases are ended, which frees its sessions at once.
import { Migration, migratedActiveAt, type SetWrite } from "@keelson/session";
import { COMMITS } from "./commits.ts";
import type { Database, Query } from "./database.ts";
import { DELETION } from "./deletion.ts";
import { fromCodePoints } from "./names.ts";
import { formatOf } from "./open-schema.ts";
import { addressOf } from "./reader.ts";
import { FORMAT_VERSION, INDEX, SHARED } from "./schema.ts";
import { STANDINGS, unixMs } from "./standings.ts";
import { batchArrays, WriteBatch } from "./writes.ts";

const PAGE_ROWS = 200;

const FENCE = `
CREATE FUNCTION refuse_format_1() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  RAISE 'the store has been migrated to format 2, and this Keelson writes format 1: upgrade Keelson';
END $$;

DO $$ DECLARE fenced name; BEGIN
  -- A cluster keeps its mailbox in commands. Its sweep takes that before owners, and the same order cannot deadlock.
  FOR fenced IN SELECT tablename FROM pg_tables
    WHERE schemaname = current_schema AND tablename IN ('sessions', 'owners', 'commands') ORDER BY tablename
  LOOP
    EXECUTE format('CREATE TRIGGER refuse_format_1 BEFORE INSERT OR UPDATE OR DELETE ON %I
      WHEN (current_setting(''keelson.format'', true) IS DISTINCT FROM ''2'')
      EXECUTE FUNCTION refuse_format_1()', fenced);
  END LOOP;
END $$;

DELETE FROM owners;
UPDATE sessions SET owner = NULL, claim = NULL WHERE owner IS NOT NULL;`;

/** What each session's rows are made from. A cursor does not see the rows that are added while it is read. */
const SOURCES = `DECLARE sources NO SCROLL CURSOR FOR
  SELECT number, code_points, last_seq, source.* FROM sessions LEFT JOIN LATERAL (
    SELECT seq, json, NULL AS namespace, NULL AS key, NULL AS address FROM usage WHERE session = number
    UNION ALL
    SELECT seq, json, namespace, key, address FROM session_values WHERE session = number AND namespace = ANY ($1)
  ) source ON true ORDER BY number, seq`;

const ADD_ROWS = `UPDATE sessions SET last_seq = last_seq + json_array_length(writes), parked_until = '-infinity'
  FROM apply_batches($1, $2, $3), unnest($1::bigint[], $2::json[]) added (target, writes) WHERE number = ANY ($1) AND number = target`;

const lastRowOf = (table: string) => `(SELECT json_build_object('seq', seq, 'json', json) FROM ${table}
  WHERE session = number ORDER BY seq DESC LIMIT 1)`;
const lastOwnSeqOf = (table: string) =>
  `(SELECT max(seq) FROM ${table} WHERE session = number AND namespace NOT LIKE 'keelson.%')`;

const LAST_WRITES = `SELECT number, ${unixMs("created_at")} AS created_at,
    json_build_array(${lastRowOf("entries")}, ${lastRowOf("usage")}) AS last_rows,
    greatest(0, ${lastOwnSeqOf("session_values")}, ${lastOwnSeqOf("list_items")}) AS last_own_seq
  FROM sessions WHERE number > $1 ORDER BY number LIMIT ${PAGE_ROWS}`;

const ADD_STANDINGS = `INSERT INTO standings SELECT number, code_points, ${unixMs("created_at")}, active_at
  FROM unnest($1::bigint[], $2::bigint[]) added (number, active_at) JOIN sessions USING (number)`;

interface LastWrites {
  readonly number: number;
  readonly created_at: number;
  readonly last_rows: Parameters<typeof migratedActiveAt>[1];
  readonly last_own_seq: number;
}

/** A usage row or a value of a session. One that has neither comes once, with no `json`. */
interface Source {
  readonly number: number;
  readonly code_points: number[];
  readonly last_seq: number;
  readonly seq: number;
  readonly json: string | null;
  readonly namespace: string | null;
  readonly key: string;
  readonly address: string | null;
}

/** The session whose sources are being read. */
interface Migrating {
  readonly number: number;
  readonly id: string;
  readonly migration: Migration;
  lastSeq: number;
}

/** Any number of processes may call it at once. */
export async function migrate(database: Database): Promise<void> {
  const { query, release } = await database.take();
  try {
    await query("BEGIN; LOCK sessions IN EXCLUSIVE MODE");
    await database.confirm(query);
    if ((await formatOf(query)) >= FORMAT_VERSION) return;
    await query(INDEX + SHARED + STANDINGS + COMMITS + DELETION + FENCE);
    await addRows(query);
    await addStandings(query);
    await query(`UPDATE keelson_format SET version = ${FORMAT_VERSION}; COMMIT`);
  } finally {
    await release();
  }
}

async function addRows(query: Query): Promise<void> {
  await query(SOURCES, [Migration.namespaces]);
  let session: Migrating | undefined;
  for (let isDone = false; !isDone; ) {
    const batches = new Map<number, WriteBatch>();
    const add = (to: Migrating, rows: readonly SetWrite[]) => {
      const batch = batches.get(to.number) ?? new WriteBatch(to.id);
      for (const row of rows) batch.add(row, ++to.lastSeq);
      if (batch.size > 0) batches.set(to.number, batch);
    };
    const page = await query<Source>(`FETCH ${PAGE_ROWS} FROM sources`);
    for (const { number, code_points, last_seq: lastSeq, seq, json, namespace, ...rest } of page) {
      if (session?.number !== number) {
        if (session) add(session, session.migration.finish());
        session = { number, id: fromCodePoints(code_points), migration: new Migration(), lastSeq };
      }
      const address = namespace === null ? undefined : addressOf({ namespace, ...rest });
      if (json !== null) add(session, session.migration.addJson(seq, json, address));
    }
    isDone = page.length < PAGE_ROWS;
    if (isDone && session) add(session, session.migration.finish());
    await query(ADD_ROWS, batchArrays(batches));
  }
  await query("CLOSE sources");
}

async function addStandings(query: Query): Promise<void> {
  let page: LastWrites[] = [];
  do {
    page = await query(LAST_WRITES, [page.at(-1)?.number ?? 0]);
    const numbers = page.map(({ number }) => number);
    const times = page.map((row) => migratedActiveAt(row.created_at, row.last_rows, row.last_own_seq));
    await query(ADD_STANDINGS, [numbers, times]);
    await query("SELECT restate($1, NULL)", [numbers]);
  } while (page.length === PAGE_ROWS);
}
