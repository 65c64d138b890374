import { compareKeys } from "./addresses.ts";
import { checkOptions, oneOf } from "./check-options.ts";
import { InvalidInput } from "./errors.ts";
import {
  ENDED_RUN_STATUSES,
  OPEN_RUN_STATUSES,
  type RunInfo,
  type RunStatus,
  runOfRow,
  runPosition,
  runPrefix,
} from "./run-rows.ts";
import { type CheckedScope, checkScope, type Scope } from "./scope.ts";
import type { IndexQuery, IndexRow } from "./storage.ts";
import { ASIDE_ROW, indexPages, type ScanIndex, timeKey, walkIndex } from "./store-index.ts";

const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 1000;
/** A prefix that has this share of the latest runs fills a page soon, so its sessions are not gone through. */
const LARGE_SHARE = 1 / 8;
/** With fewer sessions set aside, reading all their rows is quicker than going through a prefix's sessions. */
const FEW_ASIDE = 100;
const STATUSES = [...OPEN_RUN_STATUSES, "set_aside", ...ENDED_RUN_STATUSES] as const;

/** Selects runs. A run's time is when it ended, or while it is open, when it began. */
export interface RunQuery extends Scope {
  readonly status?: RunStatus | readonly RunStatus[];
  /** From 1 to 1,000. Defaults to 50. */
  readonly limit?: number;
  /** The `cursor` of the page before. */
  readonly cursor?: string;
}

/** A page of runs, newest first. The last page has no `cursor`. */
export interface FoundRuns {
  readonly runs: readonly RunInfo[];
  readonly cursor?: string;
}

/** Where a run is among all runs: its `runPosition`, then its session. */
type Place = readonly [position: string, sessionId: string];

/** The search for one page. */
interface Search extends CheckedScope {
  /** The page's length and one more, which tells whether another page follows. */
  readonly count: number;
  /** Only the runs before this one. */
  readonly after: Place | undefined;
  readonly wanted: ReadonlySet<RunStatus>;
  /** The sessions that are set aside. */
  readonly aside: ReadonlySet<string>;
}

/** Answers `Repo.runs`. */
export async function findRuns(scan: ScanIndex, query: RunQuery): Promise<FoundRuns> {
  checkOptions(query, "runs", ["status", "since", "until", "actor", "prefix", "limit", "cursor"]);
  const { limit = DEFAULT_LIMIT } = query;
  if (!Number.isInteger(limit) || limit < 1 || limit > MAX_LIMIT)
    throw new InvalidInput(
      `limit is ${limit}. Pass a whole number from 1 to ${MAX_LIMIT}, and page by cursor.`,
    );
  const wanted = checkStatuses(query.status);
  const [scope, after] = [checkScope(query), readCursor(query.cursor)];
  const wantsOpen = wanted.has("set_aside") || OPEN_RUN_STATUSES.some((open) => wanted.has(open));
  const aside = wantsOpen ? await readAside(scan, scope.prefix) : new Set<string>();
  const found = await newestRuns(scan, { ...scope, count: limit + 1, after, wanted, aside });
  const runs = found.slice(0, limit);
  return found.length > limit ? { runs, cursor: writeCursor(placeOf(runs.at(-1) as RunInfo)) } : { runs };
}

/**
 * If the runs can only be in some sessions, there are two ways to find them. Going back in time is quick if those have
 * many of the store's runs, and going through them is quick if they have few. The two take turns, and the first to finish
 * answers. So a page costs at most about twice those sessions' runs, and a walk of all the pages about twice the store's.
 */
async function newestRuns(scan: ScanIndex, search: Search): Promise<RunInfo[]> {
  const { since, until, actor, count, after, wanted, aside } = search;
  const mayBeAside = wanted.has("set_aside") && aside.size > 0;
  const folders = [...OPEN_RUN_STATUSES, ...ENDED_RUN_STATUSES]
    .filter((status) => wanted.has(status) || (mayBeAside && isOpen(status)))
    .map((status) => runPrefix(status, actor));
  if (folders.length === 0) return [];
  const range: IndexQuery = { folders, from: timeKey(since), before: timeKey(until), order: "descending" };
  const cursor = after && { key: folders[0] + after[0], sessionId: after[1] };
  const byTime = indexPages(scan, { ...range, cursor }, count);
  const prefixes = sessionPrefixesOf(search);
  const bySession = prefixes && throughSessions(scan, range, prefixes, search);
  const latest: RunInfo[] = [];
  for (let seen = 0; ; ) {
    const recent = await byTime.next();
    latest.push(...matches(recent.value, search));
    if (recent.done || latest.length >= count) return latest.slice(0, count);
    seen += recent.value.length;
    if (!bySession || latest.length >= seen * LARGE_SHARE) continue;
    const own = await bySession.next();
    if (own.done) return own.value;
  }
}

/** What the ids of the sessions that can hold the runs start with, unless they can be anywhere. */
function sessionPrefixesOf({ prefix, wanted, aside }: Search): string[] | undefined {
  if (wanted.size > 1 || !wanted.has("set_aside")) return prefix === "" ? undefined : [prefix];
  // An id that starts with another is reached through that one.
  const ids: string[] = [];
  for (const id of [...aside].sort())
    if (id.startsWith(prefix) && !id.startsWith(ids.at(-1) ?? `${id}/`)) ids.push(id);
  return ids;
}

/** Finds the newest runs of these sessions, and pauses between two scans. */
async function* throughSessions(
  scan: ScanIndex,
  range: IndexQuery,
  prefixes: readonly string[],
  search: Search,
): AsyncGenerator<void, RunInfo[]> {
  const { count, after, until } = search;
  const before = after && compareKeys(after[0], timeKey(until)) < 0 ? `${after[0]}\0` : range.before;
  const best: RunInfo[] = [];
  // Once a page's worth is at hand, nothing older than its last run is read.
  const scanForBetter: ScanIndex = (page) => {
    const last = best[count - 1];
    return scan({ ...page, before, from: last ? runPosition(last) : range.from });
  };
  for (const [index, sessionPrefix] of prefixes.entries()) {
    for (const pages = indexPages(scanForBetter, { ...range, sessionPrefix }); ; ) {
      const { value: rows, done } = await pages.next();
      best.push(...matches(rows, search).filter((run) => !after || comparePlaces(placeOf(run), after) < 0));
      newestFirst(best).splice(count);
      if (!done || index < prefixes.length - 1) yield;
      if (done) break;
    }
  }
  return best;
}

function matches(rows: readonly IndexRow[], { prefix, actor, wanted, aside }: Search): RunInfo[] {
  return rows
    .filter(({ sessionId }) => sessionId.startsWith(prefix))
    .map((row) => runOfRow(row, actor))
    .map(
      (run): RunInfo =>
        aside.has(run.sessionId) && isOpen(run.status) ? { ...run, status: "set_aside" } : run,
    )
    .filter(({ status }) => wanted.has(status));
}

function isOpen(status: RunStatus): boolean {
  return OPEN_RUN_STATUSES.some((open) => open === status);
}

/** The sessions that are set aside, or at least those with this prefix. Their runs keep the rows that they had. */
async function readAside(scan: ScanIndex, prefix: string): Promise<Set<string>> {
  const query = { prefix: ASIDE_ROW.key };
  const first = await scan({ ...query, limit: FEW_ASIDE });
  const rows =
    first.length < FEW_ASIDE ? first : walkIndex(scan, { ...query, sessionPrefix: prefix || undefined });
  const ids = new Set<string>();
  for await (const { sessionId } of rows) ids.add(sessionId);
  return ids;
}

function checkStatuses(status: RunQuery["status"]): ReadonlySet<RunStatus> {
  if (status === undefined) return new Set(STATUSES);
  return new Set([status].flat().map((each) => oneOf("status", each ?? null, STATUSES)));
}

function placeOf(run: RunInfo): Place {
  return [runPosition(run), run.sessionId];
}

function comparePlaces(a: Place, b: Place): number {
  return compareKeys(a[0], b[0]) || compareKeys(a[1], b[1]);
}

function newestFirst(runs: RunInfo[]): RunInfo[] {
  const timeOf = ({ startedAt, endedAt }: RunInfo) => Math.ceil(endedAt ?? startedAt);
  return runs.sort((a, b) => timeOf(b) - timeOf(a) || comparePlaces(placeOf(b), placeOf(a)));
}

/** It is safe in a URL and on a command line. */
function writeCursor(place: Place): string {
  return btoa(encodeURIComponent(JSON.stringify(place))).replace(/=+$/, "");
}

function readCursor(cursor: string | undefined): Place | undefined {
  if (cursor === undefined) return undefined;
  try {
    const [position, sessionId] = JSON.parse(decodeURIComponent(atob(cursor)));
    if (typeof position === "string" && typeof sessionId === "string") return [position, sessionId];
  } catch {
    // Text that cannot be decoded is refused as any other is.
  }
  throw new InvalidInput("cursor is not one that runs gave. Pass the cursor of the page before.");
}
