import {
  type BareSessionInfo,
  isByActivity,
  type ListQuery,
  type SessionInfo,
  type SessionStatus,
  selectSessions,
  standingsIn,
} from "@keelson/session";
import type { Query } from "./database.ts";
import { codePointRanges, fromCodePoints, toCodePoints } from "./names.ts";
import { head, unixMs } from "./standings.ts";

const HEAD = head("code_points");
/** The ids from `$1` up to `$2`, and after `$3`. The bounds on their heads are for an index. */
const ID_RANGE = `code_points >= $1 AND code_points < $2 AND code_points > $3`;
const HEAD_RANGE = `${HEAD} BETWEEN ${head("greatest($1::integer[], $3::integer[])")} AND ${head("$2::integer[]")}`;

const OF_STANDING = `SELECT * FROM standings
  WHERE pending = wanted.pending AND status = wanted.status AND failed = wanted.failed`;
const IN_RANGES = `${ID_RANGE} AND active_at >= $8 AND active_at < $9`;

/** Reads a page of each standing, and merges them. */
const merged = (rows: string, order: string) => `SELECT found.*
  FROM unnest($5::boolean[], $6::text[], $7::boolean[]) wanted (pending, status, failed),
    LATERAL (${rows} AND ${IN_RANGES} ORDER BY ${order} LIMIT $4) found
  ORDER BY ${order} LIMIT $4`;

const BY_ID = merged(`${OF_STANDING} AND ${HEAD_RANGE}`, `${HEAD}, code_points`);

/** The order starts after the time `$10` and the id `$11`. */
function byActivity({ order, prefix }: ListQuery): string {
  const [direction, beyond] = order === "newest" ? ["DESC", "<"] : ["ASC", ">"];
  // Any number of other sessions may have been active between two that have the prefix, so its sessions are found by id and
  // sorted. `OFFSET 0` keeps the planner to that.
  const rows = prefix
    ? `SELECT * FROM (${OF_STANDING} AND ${HEAD_RANGE} ORDER BY ${HEAD} OFFSET 0) ids WHERE`
    : `${OF_STANDING} AND (active_at, ${HEAD}) ${beyond}= ($10, ${head("$11::integer[]")}) AND`;
  return merged(
    `${rows} (active_at, code_points) ${beyond} ($10, $11)`,
    `active_at ${direction}, ${HEAD} ${direction}, code_points ${direction}`,
  );
}

interface StandingRow {
  readonly code_points: number[];
  readonly created_at: number;
  readonly active_at: number;
  readonly pending: boolean;
  readonly status: SessionStatus;
  readonly failed: boolean;
}

/** The sessions that a query selects. */
export async function listSessions(sql: Query, query: ListQuery): Promise<SessionInfo[]> {
  const { prefix = "", cursor = "", limit, after } = query;
  const { activeSince = Number.MIN_SAFE_INTEGER, activeBefore = Number.MAX_SAFE_INTEGER } = query;
  const standings = standingsIn(query);
  const wanted = (["pending", "status", "lastRunFailed"] as const).map((field) =>
    standings.map((each) => each[field]),
  );
  const start = after ?? { activeAt: query.order === "newest" ? activeBefore : activeSince, id: "" };
  const starts = isByActivity(query) ? [start.activeAt, toCodePoints(start.id)] : [];
  const found: SessionInfo[] = [];
  for (const range of codePointRanges(prefix)) {
    const values = [...range, toCodePoints(cursor), limit, ...wanted, activeSince, activeBefore, ...starts];
    for (const row of await sql<StandingRow>(isByActivity(query) ? byActivity(query) : BY_ID, values))
      found.push({ ...bare(row), status: row.status, lastRunFailed: row.failed, activeAt: row.active_at });
  }
  return selectSessions(found, query);
}

/** Reads a page of the pending sessions and a page of the others, each in index order, and merges them. */
const LIST_BARE = `SELECT found.* FROM unnest($5::boolean[]) wanted (pending), LATERAL (
    SELECT number, code_points, pending, ${unixMs("created_at")} AS created_at FROM sessions
    WHERE pending = wanted.pending AND ${ID_RANGE} AND ${HEAD_RANGE}
    ORDER BY ${HEAD}, code_points LIMIT $4) found
  ORDER BY code_points LIMIT $4`;

type BareRow = Pick<StandingRow, "code_points" | "created_at" | "pending">;

/** What `sessions` alone can list, as in format 1. Each comes with its number in the other tables. */
export async function listBare(sql: Query, { pending, prefix = "", limit, cursor = "" }: ListQuery) {
  const found: { number: number; info: BareSessionInfo }[] = [];
  for (const range of codePointRanges(prefix)) {
    const values = [...range, toCodePoints(cursor), limit, pending === undefined ? [false, true] : [pending]];
    for (const row of await sql<BareRow & { number: number }>(LIST_BARE, values))
      found.push({ number: row.number, info: bare(row) });
  }
  return found.slice(0, limit);
}

function bare(row: BareRow): BareSessionInfo {
  return { id: fromCodePoints(row.code_points), createdAt: row.created_at, pending: row.pending };
}
