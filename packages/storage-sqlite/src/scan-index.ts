import {
  compareKeys,
  INDEX_NAMESPACE,
  type IndexQuery,
  type IndexRow,
  placeRanges,
  rowAt,
} from "@keelson/session";
import type { Connection } from "./connection.ts";
import { decodeName, encodeName, prefixRanges } from "./names.ts";
import { NO_LIMIT, QUERIES } from "./queries.ts";

/** Answers a query of the index, within the caller's read. */
export function scanIndex(connection: Connection, query: IndexQuery): IndexRow[] {
  if (query.sessionPrefix !== undefined) return scanSessions(connection, query.sessionPrefix, query);
  const scan = connection.sql<{ place: string; json: string }>(
    query.order === "descending" ? QUERIES.indexDescending : QUERIES.indexAscending,
  );
  return placeRanges(query)
    .flatMap(({ first, end }) => scan.all(first, end, query.limit ?? NO_LIMIT))
    .slice(0, query.limit)
    .map(({ place, json }) => rowAt(place, JSON.parse(json)));
}

/** A session's values are in key order already, so this reads them and not their copies in `index_rows`. */
function scanSessions(connection: Connection, sessionPrefix: string, query: IndexQuery): IndexRow[] {
  const { prefix = "", from = "", before, order, cursor, limit } = query;
  const descending = order === "descending";
  const scan = connection.sql<{ id: string; key: string; json: string }>(
    descending ? QUERIES.sessionRowsDescending : QUERIES.sessionRowsAscending,
  );
  const keyRanges = descending ? prefixRanges(prefix).reverse() : prefixRanges(prefix);
  const bounds = {
    namespace: INDEX_NAMESPACE,
    from: encodeName(from),
    before: before === undefined ? null : encodeName(before),
    cursorId: encodeName(cursor?.sessionId ?? ""),
    cursorKey: encodeName(cursor?.key ?? ""),
    limit: limit ?? NO_LIMIT,
  };
  return prefixRanges(sessionPrefix)
    .flatMap((ids) =>
      keyRanges.flatMap((keys) => scan.all({ ...bounds, ...keys, firstId: ids.first, lastId: ids.last })),
    )
    .map(({ id, key, json }) => ({
      sessionId: decodeName(id),
      key: decodeName(key),
      value: JSON.parse(json),
    }))
    .sort((a, b) => compareKeys(a.sessionId, b.sessionId))
    .slice(0, limit);
}
