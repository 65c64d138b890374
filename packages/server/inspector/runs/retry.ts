// A retry names its run, and the server takes it only while that run is its lane's last. "All" is a list of such names,
// made before the person confirms. So a run that fails later is never among them, whatever any clock says.
import type { Context } from "keelson";
import { ApiError, type ListedRun } from "../../src/client/index.ts";
import { client } from "../api.ts";
import { isOutage } from "../refusals.tsx";
import type { RunFilter } from "./filter.tsx";

/** The page holds them all in memory. */
export const MAX_RETRIES = 50_000;
const COUNT_PAGE = 500;
/** A browser has six connections to a server, and the rest of the page needs some. */
const AT_ONCE = 4;

/** Why a failed run needs no retry, in a few words and in a sentence. */
export const SKIPS = {
  goneOn: { words: "Session went on", why: "The session has gone on since, or has been retried already." },
  subagent: {
    words: "Subagent's run",
    why: "A subagent's parent was told of the failure, and decides what follows.",
  },
  deleted: { words: "Session deleted", why: "The session has been deleted." },
};
type Skip = keyof typeof SKIPS;
const SKIP_BY_ERROR: Readonly<Record<string, Skip>> = {
  NothingToRetry: "goneOn",
  SessionNotFound: "deleted",
};

/** What came of a retry. One that `halts` would come of every other, too. */
export type Outcome =
  | { readonly kind: "retried" }
  | { readonly kind: "skipped"; readonly why: string; readonly skip: Skip }
  | { readonly kind: "refused"; readonly why: string; readonly halts: boolean };

/** What has come of a list's retries, by `nameOf`. */
export interface Retries {
  readonly outcomes: ReadonlyMap<string, Outcome>;
  onOutcome(run: ListedRun, outcome: Outcome): void;
}

/** A page of runs across sessions. */
export interface RunPage {
  readonly runs: readonly ListedRun[];
  readonly cursor?: string;
}

/** The failed runs of a filter. */
export interface Plan {
  readonly runs: readonly ListedRun[];
  readonly skipped: ReadonlyMap<Skip, number>;
}

/** Names a run among those of all sessions. An import may bring a run's id a second time. */
export function nameOf({ sessionId, runId }: ListedRun): string {
  return JSON.stringify([sessionId, runId]);
}

/** Why a failed run cannot be retried, if that is known. */
export function skipOf(run: ListedRun, outcome: Outcome | undefined): Skip | undefined {
  if (run.subagent) return "subagent";
  if (outcome?.kind === "skipped") return outcome.skip;
  return run.retryable === false || outcome?.kind === "retried" ? "goneOn" : undefined;
}

/** Gives one run another try. It never throws. */
export async function retryRun({ sessionId, lane, runId }: ListedRun): Promise<Outcome> {
  try {
    await client.continue(sessionId, { lane, failedRun: runId });
    return { kind: "retried" };
  } catch (error) {
    if (!(error instanceof ApiError) || isOutage(error)) {
      const why =
        "The server cannot be reached, so this retry may or may not have begun. It is safe to repeat.";
      return { kind: "refused", why, halts: true };
    }
    const skip = SKIP_BY_ERROR[error.name];
    if (skip) return { kind: "skipped", skip, why: SKIPS[skip].why };
    return { kind: "refused", why: error.message, halts: error.status === 401 };
  }
}

/**
 * Lists the failed runs of the first page as it was shown, and all that are older. It stops once more than
 * `MAX_RETRIES` can be retried.
 */
export async function planRetries(
  filter: RunFilter,
  first: RunPage,
  outcomes: ReadonlyMap<string, Outcome>,
  onCount: (failed: number) => void,
  context: Context,
): Promise<Plan> {
  const runs: ListedRun[] = [];
  const skipped = new Map<Skip, number>();
  for (let [page, failed] = [first, 0]; ; ) {
    for (const run of page.runs) {
      if (run.status !== "failed") continue;
      failed++;
      const skip = skipOf(run, outcomes.get(nameOf(run)));
      if (skip) skipped.set(skip, (skipped.get(skip) ?? 0) + 1);
      else runs.push(run);
    }
    if (page.cursor === undefined || runs.length > MAX_RETRIES) return { runs, skipped };
    onCount(failed);
    const older = { status: "failed", cursor: page.cursor, limit: COUNT_PAGE, withRetryable: true } as const;
    page = await client.findRuns({ ...filter, ...older }, context);
  }
}

/** Retries each of `runs` until `stop` aborts. Those under way then still finish, so that each is reported. */
export async function retryEach(
  runs: readonly ListedRun[],
  stop: AbortController,
  onOutcome: (run: ListedRun, outcome: Outcome) => void,
): Promise<void> {
  let next = 0;
  const work = async () => {
    while (next < runs.length && !stop.signal.aborted) {
      const run = runs[next++] as ListedRun;
      const outcome = await retryRun(run);
      if (outcome.kind === "refused" && outcome.halts) stop.abort();
      onOutcome(run, outcome);
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
}
