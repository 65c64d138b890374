import { PENDING_NAMESPACE, SessionExists, type SessionRecord } from "@keelson/session";
import type { Connection, Database } from "./database.ts";
import { storedName, toCodePoints } from "./names.ts";
import { batchArrays, explainRefusal, WriteBatch } from "./writes.ts";

const BATCH_RECORDS = 500;
const BATCH_CHARACTERS = 1024 * 1024;

const NAME_SESSION = `INSERT INTO sessions (number, id, code_points, last_seq, pending)
  VALUES ($1, $2, $3, $4, EXISTS (SELECT FROM session_values WHERE session = $1 AND namespace = $5))
  ON CONFLICT DO NOTHING RETURNING number`;

/** Stores a dump in one transaction. The id is taken last, so that nobody waits for a slow import. */
export async function restore(database: Database, id: string, records: AsyncIterable<SessionRecord>) {
  // Taken only once there are records: their source may need a view first, and a fork holds one as it waits here.
  let connection: Connection | undefined;
  let number: number | undefined;
  let batch = new WriteBatch(id);
  let lastSeq = 0;
  const store = async () => {
    if (!connection) {
      connection = await database.take();
      await connection.query("BEGIN");
      number = (await connection.query<{ nextval: number }>("SELECT nextval('session_numbers')"))[0]?.nextval;
    }
    await connection
      .query("SELECT apply_batches($1, $2, $3)", batchArrays([[number, batch]]))
      .catch(explainRefusal);
    batch = new WriteBatch(id);
    return connection;
  };
  try {
    for await (const record of records) {
      batch.add(record, record.seq);
      lastSeq = Math.max(lastSeq, record.seq);
      if (batch.size >= BATCH_RECORDS || batch.characters >= BATCH_CHARACTERS) await store();
    }
    const { query } = await store();
    const named = await query(NAME_SESSION, [
      number,
      storedName(id),
      toCodePoints(id),
      lastSeq,
      PENDING_NAMESPACE,
    ]);
    // The transaction has written to the tables, so the schema cannot be dropped between this and its end.
    await database.confirm(query);
    if (named.length === 0) throw new SessionExists(id);
    await query("COMMIT");
  } finally {
    await connection?.release();
  }
}
