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
  const search: Search = { ...checkScope(query), count: limit + 1, after: readCursor(query.cursor) };
  const wantsOpen = wanted.has("set_aside") || OPEN_RUN_STATUSES.some((open) => wanted.has(open));
  const aside = wantsOpen ? await readAside(scan, search.prefix) : new Set();

  // A run that moves on between two scans is met twice, and the later row is the truer.
  const found = new Map<string, RunInfo>();
  for (const stored of [...OPEN_RUN_STATUSES, ...ENDED_RUN_STATUSES]) {
    const mayBeAside = aside.size > 0 && OPEN_RUN_STATUSES.some((open) => open === stored);
    if (!wanted.has(stored) && !(mayBeAside && wanted.has("set_aside"))) continue;
    const statusIn = (sessionId: string) => (mayBeAside && aside.has(sessionId) ? "set_aside" : stored);
    for (const run of await newestOf(scan, stored, search, (sessionId) => wanted.has(statusIn(sessionId))))
      found.set(JSON.stringify([run.sessionId, run.runId]), { ...run, status: statusIn(run.sessionId) });
  }
  const runs = newestFirst([...found.values()]).slice(0, limit);
  return found.size > limit ? { runs, cursor: writeCursor(placeOf(runs.at(-1) as RunInfo)) } : { runs };
}

/**
 * The newest runs that are stored under one status.
 *
 * With a prefix there are two ways to find them. Going back in time is quick if the prefix has many of the store's runs,
 * and going through the prefix's sessions is quick if it has few. The two take turns, and the first to finish answers. So
 * a page costs at most about twice its prefix's runs, and a walk of all the pages about twice the store's.
 */
async function newestOf(
  scan: ScanIndex,
  status: RunStatus,
  { since, until, actor, prefix, count, after }: Search,
  takes: (sessionId: string) => boolean,
): Promise<RunInfo[]> {
  const keys = runPrefix(status, actor);
  const range: IndexQuery = { prefix: keys, from: keys + timeKey(since), before: keys + timeKey(until) };
  const matches = (rows: readonly IndexRow[]) =>
    rows
      .filter(({ sessionId }) => sessionId.startsWith(prefix) && takes(sessionId))
      .map((row) => runOfRow(row, status, actor))
      .filter((run) => !after || comparePlaces(placeOf(run), after) < 0);

  const cursor = after && { key: keys + after[0], sessionId: after[1] };
  const byTime = indexPages(scan, { ...range, order: "descending", cursor }, count);
  const bySession = prefix === "" ? undefined : indexPages(scan, { ...range, sessionPrefix: prefix });
  const [latest, best]: [RunInfo[], RunInfo[]] = [[], []];
  for (let seen = 0; ; ) {
    const recent = await byTime.next();
    latest.push(...matches(recent.value));
    if (recent.done || latest.length >= count) return latest.slice(0, count);
    seen += recent.value.length;
    if (!bySession || latest.length >= seen * LARGE_SHARE) continue;
    const own = await bySession.next();
    best.push(...matches(own.value));
    newestFirst(best).splice(count);
    if (own.done) return best;
  }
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
