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
import { type Connection, damaged } from "./connection.ts";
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
  writes.forEach((write, index) => {
    if (!applyWrite(connection, session, write, seqOf(write, index))) refuse(connection, session, write);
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
    if (!applyWrite(connection, session, record, record.seq)) refuse(connection, session, record);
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

/** Says why a write was not stored. The earlier writes of its commit are in the tables by now. */
function refuse(connection: Connection, session: number, write: Write): never {
  const ids = (query: string) => ({ has: (id: string) => holds(connection, query, session, encodeName(id)) });
  checkCommit([write], ids(QUERIES.hasEntry), ids(QUERIES.hasUsage));
  throw damaged(connection.path, "an index disagrees with its table");
}

function holds(connection: Connection, query: string, session: number, storedId: string): boolean {
  return connection.sql(query).pluck().get(session, storedId) !== undefined;
}

/** False, with nothing written, for an id that is taken or a parent that is missing. */
function applyWrite(connection: Connection, session: number, write: Write, seq: number): boolean {
  switch (write.type) {
    case "entry": {
      // An entry that was read from a session still has the `seq` that it had there.
      const { id, parentId, type, seq: _, ...rest } = write.entry as Entry;
      const parent = parentId === null ? null : encodeName(parentId);
      if (parent !== null && !holds(connection, QUERIES.hasEntry, session, parent)) return false;
      const customType = write.entry.type === "custom" ? encodeName(write.entry.customType) : null;
      const json = JSON.stringify(rest);
      const add = connection.sql(QUERIES.addEntry);
      return add.run(session, seq, encodeName(id), parent, type, customType, json).changes > 0;
    }
    case "usage": {
      const { id, seq: _, ...rest } = write.row as UsageRow;
      return (
        connection.sql(QUERIES.addUsage).run(session, seq, encodeName(id), JSON.stringify(rest)).changes > 0
      );
    }
    case "set":
    case "append":
      connection
        .sql(write.type === "set" ? QUERIES.setValue : QUERIES.addItem)
        .run(session, seq, encodeName(write.namespace), encodeName(write.key), JSON.stringify(write.value));
      return true;
    case "delete":
    case "deleteList":
      connection
        .sql(write.type === "delete" ? QUERIES.deleteValue : QUERIES.deleteList)
        .run(session, encodeName(write.namespace), encodeName(write.key));
      return true;
  }
}
