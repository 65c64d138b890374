import {
  checkCommit,
  type Entry,
  INDEX_NAMESPACE,
  indexPlace,
  isIndexWrite,
  isMarkWrite,
  type Replacement,
  type UsageRow,
  type Write,
} from "@keelson/session";
import type { Connection } from "./connection.ts";
import { restate } from "./listing.ts";
import { decodeName, encodeName } from "./names.ts";
import { QUERIES } from "./queries.ts";

/**
 * Stores writes, within the caller's transaction.
 * @throws CommitRefused
 */
export function applyWrites<T extends Write>(
  connection: Connection,
  session: number,
  writes: readonly T[],
  seqOf: (write: T, index: number) => number,
): void {
  const ids = (query: string) => ({
    has: (id: string) => connection.sql(query).pluck().get(session, encodeName(id)) !== undefined,
  });
  checkCommit(writes, ids(QUERIES.hasEntry), ids(QUERIES.hasUsage));
  writes.forEach((write, index) => {
    applyWrite(connection, session, write, seqOf(write, index));
  });
  if (writes.some(isMarkWrite)) restate(connection, session);
}

/**
 * Replaces records, within the caller's transaction. It adds an empty session that counts as deleted, so that the
 * eraser of whichever process comes next knows that the files hold old text.
 */
export function replaceRecords(
  connection: Connection,
  session: number,
  records: readonly Replacement[],
): void {
  for (const record of records) {
    if (record.type !== "set")
      connection
        .sql(record.type === "entry" ? QUERIES.removeEntry : QUERIES.removeUsage)
        .run(session, record.seq);
    applyWrite(connection, session, record, record.seq);
  }
  connection.sql(QUERIES.markReplaced).run();
}

/** Makes the index follow the writes of a commit, within the caller's transaction. */
export function indexWrites(connection: Connection, id: string, writes: readonly Write[]): void {
  for (const write of writes) {
    if (!isIndexWrite(write)) continue;
    const place = indexPlace(write.key, id);
    if (write.type === "set") connection.sql(QUERIES.setIndexRow).run(place, JSON.stringify(write.value));
    else connection.sql(QUERIES.deleteIndexRow).run(place);
  }
}

/** Puts a session's rows in the index, as it gets its id or is migrated. */
export function joinIndex(connection: Connection, session: number, id: string): void {
  for (const { place, json } of indexRowsOf(connection, session, id))
    connection.sql(QUERIES.setIndexRow).run(place, json);
}

/** Takes a session's rows out of the index, as it loses its id. */
export function leaveIndex(connection: Connection, session: number, id: string): void {
  for (const { place } of indexRowsOf(connection, session, id))
    connection.sql(QUERIES.deleteIndexRow).run(place);
}

function indexRowsOf(connection: Connection, session: number, id: string) {
  return connection
    .sql<{ key: string; json: string }>(QUERIES.scanValues)
    .all(session, INDEX_NAMESPACE, "", "")
    .map(({ key, json }) => ({ place: indexPlace(decodeName(key), id), json }));
}

function applyWrite(connection: Connection, session: number, write: Write, seq: number): void {
  switch (write.type) {
    case "entry": {
      // An entry that was read from a session still has the `seq` that it had there.
      const { id, parentId, type, seq: _, ...rest } = write.entry as Entry;
      const parent = parentId === null ? null : encodeName(parentId);
      const customType = write.entry.type === "custom" ? encodeName(write.entry.customType) : null;
      const json = JSON.stringify(rest);
      connection.sql(QUERIES.addEntry).run(session, seq, encodeName(id), parent, type, customType, json);
      break;
    }
    case "usage": {
      const { id, seq: _, ...rest } = write.row as UsageRow;
      connection.sql(QUERIES.addUsage).run(session, seq, encodeName(id), JSON.stringify(rest));
      break;
    }
    case "set":
    case "append":
      connection
        .sql(write.type === "set" ? QUERIES.setValue : QUERIES.addItem)
        .run(session, seq, encodeName(write.namespace), encodeName(write.key), JSON.stringify(write.value));
      break;
    case "delete":
    case "deleteList":
      connection
        .sql(write.type === "delete" ? QUERIES.deleteValue : QUERIES.deleteList)
        .run(session, encodeName(write.namespace), encodeName(write.key));
  }
}
