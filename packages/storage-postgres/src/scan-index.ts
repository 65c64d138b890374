import { type IndexQuery, type IndexRow, placeRanges, placeRangesIn, rowAt } from "@keelson/session";
import type { Query } from "./database.ts";
import { listBare } from "./listing.ts";
import { storedName } from "./names.ts";
import { PLACE_LENGTH } from "./schema.ts";

/** Sessions are taken in batches that grow, so that neither a short page nor a long search for rows wastes much. */
const FIRST_BATCH = 16;
const LARGEST_BATCH = 2048;

/** The bounds on `place` alone are for the index. Rows sort among themselves only if their long places start alike. */
const inRange = (first: string, end: string, { order }: IndexQuery) => {
  const direction = order === "descending" ? "DESC" : "ASC";
  return `place BETWEEN left(${first}, ${PLACE_LENGTH}) AND left(${end}, ${PLACE_LENGTH})
    AND place || rest >= ${first} AND place || rest < ${end} ORDER BY place ${direction}, rest ${direction} LIMIT $1`;
};

const ROWS = "SELECT place || rest AS whole, json FROM index_rows";

/** A lateral subquery with a limit can only be run once for each range, in their order, so nothing is left to sort. */
const inSessions = (query: IndexQuery) => `SELECT found.*
  FROM unnest($2::bigint[], $3::text[], $4::text[]) ranges (number, first, beyond),
    LATERAL (${ROWS} WHERE session = number AND ${inRange("first", "beyond", query)}) found
  LIMIT $1`;

interface StoredRow {
  readonly whole: string;
  readonly json: string;
}

/** Answers a query of the index. */
export async function scanIndex(sql: Query, query: IndexQuery): Promise<IndexRow[]> {
  const found: IndexRow[] = [];
  const read = async (text: string, ...values: unknown[]) => {
    const limit = query.limit === undefined ? undefined : query.limit - found.length;
    for (const { whole, json } of await sql<StoredRow>(text, [limit, ...values]))
      found.push(rowAt(whole, JSON.parse(json)));
  };
  if (query.sessionPrefix === undefined) {
    for (const { first, end } of placeRanges(query))
      await read(`${ROWS} WHERE ${inRange("$2", "$3", query)}`, first, end);
    return found;
  }
  for await (const sessions of batchesOf(sql, query.sessionPrefix, query.cursor?.sessionId)) {
    const ranges = sessions.flatMap(({ number, id }) =>
      placeRangesIn(id, query).map(({ first, end }) => [number, first, end]),
    );
    await read(inSessions(query), ...[0, 1, 2].map((column) => ranges.map((range) => range[column])));
    if (found.length === query.limit) break;
  }
  return found;
}

/** The sessions whose id starts with `prefix`, in order, from the one named `from` on. */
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
