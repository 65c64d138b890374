import {
  type BareSessionInfo,
  isByActivity,
  type ListQuery,
  type SessionInfo,
  type SessionStanding,
  selectSessions,
  standingOf,
  standingsIn,
} from "@keelson/session";
import type { Connection } from "./connection.ts";
import { decodeName, encodeName, prefixRanges } from "./names.ts";
import { NO_LIMIT, QUERIES } from "./queries.ts";

interface SessionRow {
  readonly id: string;
  readonly created_at: number;
  readonly active_at: number;
  readonly pending: number;
}

/** Answers a query, within the caller's read: it reads a page of each standing in index order, and merges them. */
export function listSessions(connection: Connection, query: ListQuery): SessionInfo[] {
  const { prefix = "", activeSince = -Number.MAX_VALUE, activeBefore = Number.MAX_VALUE, after } = query;
  const isNewest = query.order === "newest";
  const page = connection.sql<SessionRow>(statementFor(query));
  // The cursor and the time at which the order starts are made one bound, so that SQLite seeks to the right one.
  const edge = { activeAt: isNewest ? activeBefore : activeSince, id: "" };
  const start =
    after && (isNewest ? after.activeAt < edge.activeAt : after.activeAt >= edge.activeAt) ? after : edge;
  const bounds = {
    ...pageOf(query),
    activeSince,
    activeBefore,
    startAt: start.activeAt,
    startId: encodeName(start.id),
  };
  const found = standingsIn(query).flatMap((standing) => {
    const flags = { pending: Number(standing.pending), failed: Number(standing.lastRunFailed) };
    return prefixRanges(prefix)
      .flatMap((range) => page.all({ ...bounds, ...range, ...flags, status: standing.status }))
      .map((row) => ({ ...bare(row), ...standing, activeAt: row.active_at }));
  });
  return selectSessions(found, query);
}

function statementFor(query: ListQuery): string {
  if (!isByActivity(query)) return QUERIES.listById;
  if (query.order === "newest") return query.prefix ? QUERIES.listNewestOfPrefix : QUERIES.listNewest;
  return query.prefix ? QUERIES.listOldestOfPrefix : QUERIES.listOldest;
}

/** What a store of format 1 can list. */
export function listBare(connection: Connection, query: ListQuery): BareSessionInfo[] {
  const page = connection.sql<SessionRow>(
    query.pending === undefined ? QUERIES.listBare : QUERIES.listBareByPending,
  );
  return prefixRanges(query.prefix ?? "")
    .flatMap((range) => page.all({ ...range, ...pageOf(query), pending: Number(query.pending ?? 0) }))
    .slice(0, query.limit)
    .map(bare);
}

/** A session's standing, as its values have it. */
export function findStanding(connection: Connection, session: number): SessionStanding {
  const probe = connection.sql(QUERIES.holdsPrefix).pluck();
  return standingOf(({ namespace, key }) => probe.get(session, namespace, key, key) !== undefined);
}

/** Stores that, within the caller's transaction. */
export function restate(connection: Connection, session: number): void {
  const { pending, status, lastRunFailed } = findStanding(connection, session);
  connection
    .sql(QUERIES.setStanding)
    .run({ session, pending: Number(pending), status, failed: Number(lastRunFailed) });
}

function pageOf({ cursor = "", limit = NO_LIMIT }: ListQuery) {
  return { after: encodeName(cursor), limit };
}

function bare(row: SessionRow): BareSessionInfo {
  return { id: decodeName(row.id), createdAt: row.created_at, pending: row.pending === 1 };
}
