import type { SessionInfo, SessionQuery } from "@keelson/session";
import type { Query } from "./database.ts";
import { codePointRanges, fromCodePoints, toCodePoints } from "./names.ts";
import { INDEXED_LENGTH } from "./schema.ts";

const head = (codePoints: string) => `(${codePoints})[1:${INDEXED_LENGTH}]`;

/** Reads a page of the pending sessions and a page of the others, each in index order, and merges them. */
const LIST = `SELECT found.* FROM unnest($1::boolean[]) wanted (pending), LATERAL (
    SELECT number, code_points, pending, floor(extract(epoch FROM created_at) * 1000)::bigint AS created_at FROM sessions
    WHERE pending = wanted.pending AND code_points >= $2 AND code_points < $3 AND code_points > $4
      AND ${head("code_points")} BETWEEN ${head("greatest($2::integer[], $4::integer[])")} AND ${head("$3::integer[]")}
    ORDER BY ${head("code_points")}, code_points LIMIT $5) found
  ORDER BY code_points LIMIT $5`;

/** The sessions that a query selects, each with its number in the other tables. */
export async function listSessions(query: Query, { pending, prefix = "", limit, cursor = "" }: SessionQuery) {
  const found: { number: number; info: SessionInfo }[] = [];
  for (const range of codePointRanges(prefix)) {
    const rows = await query<{ number: number; code_points: number[]; created_at: number; pending: boolean }>(
      LIST,
      [pending === undefined ? [false, true] : [Boolean(pending)], ...range, toCodePoints(cursor), limit],
    );
    for (const row of rows) {
      const info = { id: fromCodePoints(row.code_points), createdAt: row.created_at, pending: row.pending };
      found.push({ number: row.number, info });
    }
  }
  return found.slice(0, limit);
}
