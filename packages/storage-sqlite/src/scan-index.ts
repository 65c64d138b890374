import {
  folderQueries,
  INDEX_NAMESPACE,
  type IndexQuery,
  type IndexRow,
  mergeRows,
  placeRanges,
  queryIn,
  rowAt,
} from "@keelson/session";
import type { Connection } from "./connection.ts";
import { decodeName, encodeName, prefixRanges } from "./names.ts";
import { NO_LIMIT, QUERIES } from "./queries.ts";

/** Answers a query of the index, within the caller's read. Values stay text until they are known to be on the page. */
export function scanIndex(connection: Connection, query: IndexQuery): IndexRow[] {
  const { sessionPrefix } = query;
  const rows =
    sessionPrefix === undefined ? scanAll(connection, query) : scanSessions(connection, sessionPrefix, query);
  return rows.map(({ sessionId, key, value }) => ({ sessionId, key, value: JSON.parse(value as string) }));
}

function scanAll(connection: Connection, query: IndexQuery): IndexRow[] {
  const scan = connection.sql<{ place: string; json: string }>(
    query.order === "descending" ? QUERIES.indexDescending : QUERIES.indexAscending,
  );
  const found = placeRanges(query).flatMap(({ first, end }) => scan.all(first, end, query.limit ?? NO_LIMIT));
  return mergeRows(
    query,
    found.map(({ place, json }) => rowAt(place, json)),
  );
}

function scanSessions(connection: Connection, sessionPrefix: string, query: IndexQuery): IndexRow[] {
  const sessions = connection.sql<{ number: number; id: string }>(QUERIES.sessionsFrom);
  const from = encodeName(query.cursor?.sessionId ?? "");
  const found: IndexRow[] = [];
  for (const range of prefixRanges(sessionPrefix)) {
    for (const { number, id } of sessions.iterate({ ...range, from })) {
      if (found.length === query.limit) return found;
      const sessionId = decodeName(id);
      for (const row of scanSession(connection, number, sessionId, queryIn(sessionId, query, found.length)))
        found.push(row);
    }
  }
  return found;
}

/** A session's values are in key order already, so this reads them and not their copies in `index_rows`. */
function scanSession(
  connection: Connection,
  session: number,
  sessionId: string,
  query: IndexQuery,
): IndexRow[] {
  const descending = query.order === "descending";
  const scan = connection.sql<{ key: string; json: string }>(
    descending ? QUERIES.sessionRowsDescending : QUERIES.sessionRowsAscending,
  );
  const found = folderQueries(query).flatMap(({ prefix = "", from = "", before, cursor, limit = NO_LIMIT }) =>
    (descending ? prefixRanges(prefix).reverse() : prefixRanges(prefix)).flatMap(({ first, last }) =>
      scan.all({
        session,
        namespace: INDEX_NAMESPACE,
        first,
        last,
        from: encodeName(from),
        before: before === undefined ? null : encodeName(before),
        cursorKey: cursor ? encodeName(cursor.key) : null,
        limit,
      }),
    ),
  );
  return mergeRows(
    query,
    found.map(({ key, json }) => ({ sessionId, key: decodeName(key), value: json })),
  );
}
