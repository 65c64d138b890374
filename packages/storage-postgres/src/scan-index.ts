import { type IndexQuery, type IndexRow, placeRanges, queryIn, rowAt } from "@keelson/session";
import type { Query } from "./database.ts";
import { listBare } from "./listing.ts";
import { storedName } from "./names.ts";
import { PLACE_LENGTH } from "./schema.ts";

/** Sessions are taken in batches that grow, so that neither a short page nor a long search for rows wastes much. */
const FIRST_BATCH = 16;
const LARGEST_BATCH = 2048;

/**
 * Reads a page of each range, and merges them, so only the page itself is sent. The bounds on `place` alone are for
 * the index. Rows sort among themselves only if their long places start alike.
 */
function merged({ order }: IndexQuery, ofSession = "true"): string {
  const direction = order === "descending" ? "DESC" : "ASC";
  return `SELECT whole, json FROM unnest($2::text[], $3::text[], $4::integer[]) ranges (first, beyond, folder_length),
    LATERAL (SELECT place || rest AS whole, json FROM index_rows WHERE ${ofSession}
      AND place BETWEEN left(first, ${PLACE_LENGTH}) AND left(beyond, ${PLACE_LENGTH})
      AND place || rest >= first AND place || rest < beyond
      ORDER BY place ${direction}, rest ${direction} LIMIT $1) page
    ORDER BY substr(whole, folder_length + 1) ${direction} LIMIT $1`;
}

/** A lateral subquery with a limit can only be run once for each session, in their order, so nothing is left to sort. */
const inSessions = (query: IndexQuery) => `SELECT found.*
  FROM unnest($5::bigint[]) number, LATERAL (${merged(query, "session = number")}) found LIMIT $1`;

/** Answers a query of the index. Without a `sessionPrefix`, that takes one statement. */
export async function scanIndex(sql: Query, query: IndexQuery): Promise<IndexRow[]> {
  if (query.sessionPrefix === undefined) return read(sql, merged(query), query);
  let found: IndexRow[] = [];
  for await (const sessions of batchesOf(sql, query.sessionPrefix, query.cursor?.sessionId)) {
    if (!sessions[0]) continue;
    const numbers = sessions.map(({ number }) => number);
    const asked = queryIn(sessions[0].id, query, found.length);
    found = found.concat(await read(sql, inSessions(query), asked, numbers));
    if (found.length === query.limit) break;
  }
  return found;
}

async function read(sql: Query, text: string, query: IndexQuery, ...more: unknown[]): Promise<IndexRow[]> {
  const ranges = placeRanges(query);
  const columns = (["first", "end", "folderLength"] as const).map((name) =>
    ranges.map((range) => range[name]),
  );
  const rows = await sql<{ whole: string; json: string }>(text, [query.limit, ...columns, ...more]);
  return rows.map(({ whole, json }) => rowAt(whole, JSON.parse(json)));
}

/** The sessions whose id starts with `prefix`, in order, from the one named `from` on. That one is a batch of its own. */
async function* batchesOf(sql: Query, prefix: string, from: string | undefined) {
  if (from?.startsWith(prefix)) {
    const rows = await sql<{ number: number }>("SELECT number FROM sessions WHERE id = $1", [
      storedName(from),
    ]);
    yield rows.map(({ number }) => ({ number, id: from }));
  }
  for (let cursor = from, limit = FIRST_BATCH; ; limit = Math.min(4 * limit, LARGEST_BATCH)) {
    const sessions = await listBare(sql, { prefix, cursor, limit });
    yield sessions.map(({ number, info }) => ({ number, id: info.id }));
    if (sessions.length < limit) return;
    cursor = sessions.at(-1)?.info.id;
  }
}
