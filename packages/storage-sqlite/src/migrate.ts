// From format 1 to 2, in one transaction, so a kill leaves either format whole.
//
// Keelson 0.1.0 checks the format only as it opens a store. But it names the column `last_seq` whenever it looks a
// session up, commits or ends an import. Format 2 calls that column `latest_seq`, so a process that is still alive
// fails at its next statement, and the fence costs a commit nothing.
import { migrationWrites, PENDING_NAMESPACE } from "@keelson/session";
import { applyWrites, joinIndex } from "./apply-writes.ts";
import type { Connection } from "./connection.ts";
import { decodeName } from "./names.ts";
import { QUERIES } from "./queries.ts";
import { FORMAT_VERSION, INDEX_TABLE, SHARED_TABLE } from "./schema.ts";

/** The store's format. Another process may migrate it at any time. */
export function formatOf(connection: Connection): number {
  return Number(connection.sql("PRAGMA user_version").pluck().get());
}

/** Call it within a write transaction. */
export function migrate(connection: Connection): void {
  if (formatOf(connection) >= FORMAT_VERSION) return;
  connection.exec(`ALTER TABLE sessions RENAME COLUMN last_seq TO latest_seq; ${INDEX_TABLE} ${SHARED_TABLE}
    PRAGMA user_version = ${FORMAT_VERSION}`);
  const pending = connection.sql<{ number: number; id: string; latest_seq: number }>(
    "SELECT number, id, latest_seq FROM sessions WHERE pending = 1 AND id IS NOT NULL",
  );
  for (const { number, id, latest_seq: lastSeq } of pending.all()) {
    const values = connection.sql<{ key: string }>(QUERIES.scanValues).all(number, PENDING_NAMESPACE, "", "");
    const writes = migrationWrites(values.map(({ key }) => decodeName(key)));
    applyWrites(connection, number, writes, (_, index) => lastSeq + 1 + index);
    connection.sql(QUERIES.advanceSession).run(lastSeq + writes.length, number, lastSeq);
    joinIndex(connection, number, decodeName(id));
  }
}
