// The list is what the store held when it was loaded. It says when there is news, and changes only when it is asked to.
import type { Context } from "keelson";
import { useMemo, useRef, useState } from "preact/hooks";
import type { ListedRun } from "../../src/client/index.ts";
import { client } from "../api.ts";
import { FilterBar } from "../filters.tsx";
import { when } from "../format.ts";
import { useLoaded } from "../hooks.ts";
import { Empty, Problem } from "../parts.tsx";
import { href, type PageProps } from "../route.ts";
import { RunFields, type RunFilter, readFilter } from "./filter.tsx";
import { nameOf, type Outcome, type RunPage } from "./retry.ts";
import { RetryAll } from "./retry-all.tsx";
import { RunTable } from "./table.tsx";

const PAGE_RUNS = 50;
const NEWS_MS = 5000;
const REDRAW_MS = 250;

/** Runs across sessions. */
export function RunsPage({ route, writable }: PageProps) {
  const [loads, setLoads] = useState(0);
  // A new filter gets a new list, so that the rows of the one before are never shown under it.
  const key = JSON.stringify([route.status, route.since, route.until, route.actor, route.prefix, loads]);
  const filter = useMemo(() => readFilter(route), [key]);
  return (
    <>
      <FilterBar route={route} onRefresh={() => setLoads(loads + 1)}>
        <RunFields route={route} />
      </FilterBar>
      {typeof filter === "string" ? (
        <Problem text={filter} />
      ) : (
        <RunList key={key} filter={filter} route={route} writable={writable} />
      )}
    </>
  );
}

function RunList({ filter, route, writable }: PageProps & { readonly filter: RunFilter }) {
  const { cursor } = route;
  const load = (from: string | undefined, context: Context) =>
    client.findRuns({ ...filter, cursor: from, limit: PAGE_RUNS, withRetryable: true }, context);
  // The first page is kept while older ones are shown, since "all" starts from it.
  const { value: first, error } = useLoaded((context) => load(undefined, context), []);
  const older = useLoaded(
    async (context) => (cursor ? { ...(await load(cursor, context)), from: cursor } : undefined),
    [cursor],
  );
  const page = !cursor ? first : older.value?.from === cursor ? older.value : undefined;
  const [isRetryingAll, setRetryingAll] = useState(false);
  const retries = useOutcomes();
  const top = useRef<HTMLDivElement>(null);
  const toTop = () => top.current?.focus();
  if (!first) return <Pending error={error} />;

  const mayHaveFailed =
    first.runs.some(({ status }) => status === "failed") ||
    (first.cursor !== undefined && (filter.status?.includes("failed") ?? true));
  const isFiltered = Object.values(filter).some((value) => value !== undefined);
  return (
    <>
      <div class="list-head" ref={top} tabIndex={-1}>
        <News filter={filter} first={first} />
        {writable && mayHaveFailed && (
          <button type="button" onClick={() => setRetryingAll(true)}>
            Retry all failed…
          </button>
        )}
      </div>
      {!page ? (
        <Pending error={older.error} />
      ) : page.runs.length > 0 ? (
        <RunTable runs={page.runs} route={route} writable={writable} {...retries} />
      ) : (
        <Empty title={isFiltered || cursor ? "No run matches" : "No runs yet"}>
          {(filter.actor ?? filter.prefix) &&
            "An actor must match whole, and a session by the start of its id."}
        </Empty>
      )}
      {/* A link that turns the page goes away with it, and would take the focus along. */}
      <nav class="pager" aria-label="Pages of runs">
        {cursor && (
          <a class="link" href={href({ ...route, cursor: undefined })} onClick={toTop}>
            Newest runs
          </a>
        )}
        {page?.cursor && (
          <a class="link" href={href({ ...route, cursor: page.cursor })} onClick={toTop}>
            Older runs
          </a>
        )}
      </nav>
      {isRetryingAll && (
        <RetryAll filter={filter} first={first} {...retries} onClose={() => setRetryingAll(false)} />
      )}
    </>
  );
}

function Pending({ error }: { error: string | undefined }) {
  return error ? <Problem text={error} /> : <p class="muted">Loading…</p>;
}

/** Says how old the list is, and whether it would now start with another run. */
function News({ filter, first }: { filter: RunFilter; first: RunPage }) {
  const [loadedAt] = useState(Date.now);
  const { value, error } = useLoaded(
    (context) => client.findRuns({ ...filter, limit: 1 }, context),
    [],
    NEWS_MS,
  );
  const newestOf = ({ runs: [run] }: RunPage) => run && nameOf(run) + run.status;
  const hasNews = value && newestOf(value) !== newestOf(first);
  return (
    <p class="muted name" role="status">
      {error ? <strong class="danger">{error}</strong> : hasNews && <strong>Refresh for newer runs.</strong>}{" "}
      As of {when(loadedAt)}.
    </p>
  );
}

/** What came of each retry. Thousands can come in a minute, so the map is never copied, and is drawn only now and then. */
function useOutcomes() {
  const [outcomes] = useState(() => new Map<string, Outcome>());
  const [, setDrawnAt] = useState(0);
  const timer = useRef<number>();
  const onOutcome = (run: ListedRun, outcome: Outcome) => {
    outcomes.set(nameOf(run), outcome);
    timer.current ??= setTimeout(() => {
      timer.current = undefined;
      setDrawnAt(performance.now());
    }, REDRAW_MS);
  };
  return { outcomes, onOutcome };
}
