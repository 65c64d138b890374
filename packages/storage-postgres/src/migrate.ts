// From format 1 to 2, in one transaction, so a kill leaves either format whole.
//
// Every write to a session changes its row in `sessions`, so locking that table waits for the commits under way and
// holds back the rest. No lock is taken that a reader would meet, since the caller may itself have a view open.
// Keelson 0.1.0 checks the format only as it opens a store, so triggers refuse whatever it sends afterwards: its
// connections do not set `keelson.format`. Its leases are ended, which frees its sessions at once.
import { migrationWrites, PENDING_NAMESPACE } from "@keelson/session";
import type { Database, Query } from "./database.ts";
import { fromCodePoints } from "./names.ts";
import { formatOf } from "./open-schema.ts";
import { addressOf } from "./reader.ts";
import { FORMAT_VERSION, INDEX, SHARED } from "./schema.ts";
import { WriteBatch } from "./writes.ts";

const BATCH_SESSIONS = 500;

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

const PENDING = `SELECT number, code_points, last_seq, (
    SELECT coalesce(json_agg(json_build_object('namespace', namespace, 'key', key, 'address', address)), '[]')
    FROM session_values WHERE session = number AND namespace = $1) AS addresses
  FROM sessions WHERE pending AND number > $2 ORDER BY number LIMIT ${BATCH_SESSIONS}`;

const ADD_ROWS = `UPDATE sessions SET last_seq = last_seq + cardinality(jsons), parked_until = '-infinity'
  FROM json_to_recordset($1) AS added (target bigint, writes text, jsons text[]), apply_writes(target, writes::json, jsons)
  WHERE number = target`;

interface PendingSession {
  readonly number: number;
  readonly code_points: number[];
  readonly last_seq: number;
  readonly addresses: Parameters<typeof addressOf>[0][];
}

/** Any number of processes may call it at once. */
export async function migrate(database: Database): Promise<void> {
  const { query, release } = await database.take();
  try {
    await query("BEGIN; LOCK sessions IN EXCLUSIVE MODE");
    await database.confirm(query);
    if ((await formatOf(query)) >= FORMAT_VERSION) return;
    await query(INDEX + SHARED + FENCE);
    await addDueRows(query);
    await query(`UPDATE keelson_format SET version = ${FORMAT_VERSION}; COMMIT`);
  } finally {
    await release();
  }
}

async function addDueRows(query: Query): Promise<void> {
  let page: PendingSession[] = [];
  do {
    page = await query(PENDING, [PENDING_NAMESPACE, page.at(-1)?.number ?? 0]);
    const added = page.map(({ number, code_points, last_seq, addresses }) => {
      const batch = new WriteBatch(fromCodePoints(code_points));
      for (const write of migrationWrites(addresses.map((row) => addressOf(row).key))) {
        batch.add(write, last_seq + batch.size + 1);
      }
      const [writes, jsons] = batch.arguments;
      return { target: number, writes, jsons };
    });
    await query(ADD_ROWS, [JSON.stringify(added)]);
  } while (page.length === BATCH_SESSIONS);
}
