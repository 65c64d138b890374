// Which sessions a listing selects, and in which order, worked out once for the repo and every backend.
import { compareKeys } from "./addresses.ts";
import { checkFlags, checkLimit, checkTexts } from "./check-input.ts";
import { checkOptions, oneOf } from "./check-options.ts";
import { InvalidInput } from "./errors.ts";
import { checkBound } from "./scope.ts";
import {
  type ListQuery,
  SESSION_STATUSES,
  type SessionInfo,
  type SessionQuery,
  type SessionStanding,
} from "./session-info.ts";

/** @throws InvalidInput for a field or a choice that does not exist, which would select other sessions. */
export function checkSessionQuery(query: SessionQuery): ListQuery {
  checkOptions(query, "list", [
    "pending",
    "prefix",
    "status",
    "lastRunFailed",
    "activeSince",
    "activeBefore",
    "order",
    "limit",
    "cursor",
  ]);
  checkLimit(checkTexts(checkFlags(query, "pending", "lastRunFailed"), "prefix"));
  oneOf("order", query.order, ["id", "newest", "oldest"]);
  const status = query.status === undefined ? undefined : [query.status].flat();
  for (const each of status ?? []) oneOf("status", each ?? null, SESSION_STATUSES);
  const time = (name: "activeSince" | "activeBefore") => {
    const ms = checkBound(query[name], name);
    return ms && wholeMs(ms);
  };
  const times = { activeSince: time("activeSince"), activeBefore: time("activeBefore") };
  return { ...query, status, ...times, ...checkCursor(query) };
}

function checkCursor({ cursor, order = "id" }: SessionQuery) {
  if (cursor === undefined || (order === "id" && typeof cursor === "string")) return { cursor };
  if (typeof cursor === "string" || typeof cursor?.id !== "string" || !Number.isFinite(cursor.activeAt)) {
    const also = order === "id" ? ", or its id" : "";
    throw new InvalidInput(`cursor is not a listed session. Pass the last one of the page before${also}.`);
  }
  if (order === "id") return { cursor: cursor.id };
  return { cursor: undefined, after: { id: cursor.id, activeAt: wholeMs(cursor.activeAt) } };
}

/** The same bound, as a number that any database holds. */
function wholeMs(ms: number): number {
  return Math.min(Math.max(Math.ceil(ms), Number.MIN_SAFE_INTEGER), Number.MAX_SAFE_INTEGER);
}

const STANDINGS = [false, true].flatMap((lastRunFailed): SessionStanding[] => [
  { pending: false, status: "idle", lastRunFailed },
  ...SESSION_STATUSES.map((status) => ({ pending: true, status, lastRunFailed })),
]);

/** For backends: the standings that a query takes. There are few, so read a page of each and merge them. */
export function standingsIn(query: ListQuery): SessionStanding[] {
  return STANDINGS.filter((standing) => takesStanding(query, standing));
}

/** For backends: whether a query takes an id, which can be told before anything is read of its session. */
export function takesId({ prefix = "", cursor }: ListQuery, id: string): boolean {
  return id.startsWith(prefix) && (cursor === undefined || compareKeys(id, cursor) > 0);
}

/** For backends: whether a query takes a session, on this page or a later one. */
export function takesSession(query: ListQuery, info: SessionInfo): boolean {
  const { activeSince = Number.NEGATIVE_INFINITY, activeBefore = Number.POSITIVE_INFINITY, after } = query;
  if (info.activeAt < activeSince || info.activeAt >= activeBefore) return false;
  return takesId(query, info.id) && takesStanding(query, info) && (!after || compare(query, info, after) > 0);
}

/** For backends: answers a query from sessions that include all of its page. */
export function selectSessions(sessions: readonly SessionInfo[], query: ListQuery): SessionInfo[] {
  return sessions
    .filter((info) => takesSession(query, info))
    .sort((a, b) => compare(query, a, b))
    .slice(0, query.limit);
}

/** For backends: whether a query goes by `activeAt`. Otherwise it is in the order of ids. */
export function isByActivity({ order = "id" }: ListQuery): boolean {
  return order !== "id";
}

function takesStanding({ pending, status, lastRunFailed }: ListQuery, standing: SessionStanding): boolean {
  return (
    (pending === undefined || pending === standing.pending) &&
    (lastRunFailed === undefined || lastRunFailed === standing.lastRunFailed) &&
    (status === undefined || status.includes(standing.status))
  );
}

type Position = NonNullable<ListQuery["after"]>;

function compare(query: ListQuery, a: Position, b: Position): number {
  const ascending = (isByActivity(query) && a.activeAt - b.activeAt) || compareKeys(a.id, b.id);
  return query.order === "newest" ? -ascending : ascending;
}
