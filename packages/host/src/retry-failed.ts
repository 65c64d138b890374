// `continue` in bulk. It goes back in time, so a run that fails again is newer than the cursor and is not met twice.
import type { CommandOf } from "@keelson/core/internal";
import { viewSession } from "@keelson/core/read";
import {
  BACKGROUND_CONTEXT,
  type Context,
  checkOptions,
  errorMessage,
  laneHead,
  newId,
  type Repo,
  type RunInfo,
  type RunQuery,
  SessionNotFound,
} from "@keelson/session";

const SESSIONS_AT_ONCE = 8;

/** Selects a page of failed runs. */
export type RetryQuery = Omit<RunQuery, "status">;

type RunName = Pick<RunInfo, "sessionId" | "lane" | "runId">;

/** What came of a page of failed runs. The last page has no `cursor`. */
export interface Retried {
  /** Each is followed by a new run, whose result goes to `onResult`. */
  readonly retried: readonly RunName[];
  /** How many need no retry: their lanes have gone on since, or they are subagents', whose parents were told. */
  readonly skipped: number;
  /** These could not be retried now, and are as they were. */
  readonly refused: readonly (RunName & { readonly error: Pick<Error, "name" | "message"> })[];
  readonly cursor?: string;
}

/** Gives a session a command, and throws its refusal. */
type Give = (sessionId: string, command: CommandOf<"continue">) => Promise<unknown>;

/** Gives each failed run of a page another try, if it is still its lane's last. It is safe to stop and to repeat. */
export async function retryFailed(
  repo: Repo,
  query: RetryQuery,
  give: Give,
  context: Context = BACKGROUND_CONTEXT,
): Promise<Retried> {
  checkOptions(query, "retry", ["since", "until", "actor", "prefix", "limit", "cursor"]);
  const { runs, cursor } = await repo.runs({ ...query, status: "failed" }, context);
  const retried: RunName[] = [];
  const refused: Retried["refused"][number][] = [];
  const refuse = (run: RunName, error: unknown) => {
    context.abortSignal?.throwIfAborted();
    const name = error instanceof Error ? error.name : "Error";
    if (name !== "NothingToRetry" && !(error instanceof SessionNotFound))
      refused.push({ ...run, error: { name, message: errorMessage(error) } });
    return [];
  };
  await eachSession(runs, async (sessionId, failed) => {
    const last = await stillLast(repo, sessionId, failed, context).catch((error: unknown) =>
      failed.flatMap((run) => refuse(run, error)),
    );
    for (const run of last) {
      // With an id, a command that the next worker repeats is answered as the first was.
      const retry = { lane: run.lane, failedRun: run.runId, operationId: newId() };
      await give(sessionId, { kind: "continue", ...retry }).then(
        () => retried.push(run),
        (error: unknown) => refuse(run, error),
      );
    }
  });
  return { retried, skipped: runs.length - retried.length - refused.length, refused, cursor };
}

/**
 * Says of each failed run whether a retry would take it up, and changes nothing. Of one whose session cannot be read it
 * does not say, and a retry is then refused with the cause.
 */
export async function withRetryable(
  repo: Repo,
  runs: readonly RunInfo[],
  context: Context = BACKGROUND_CONTEXT,
): Promise<(RunInfo & { readonly retryable?: boolean })[]> {
  const lastOf = new Map<string, readonly RunName[]>();
  await eachSession(runs, async (sessionId, failed) => {
    try {
      lastOf.set(sessionId, await stillLast(repo, sessionId, failed, context));
    } catch (error) {
      context.abortSignal?.throwIfAborted();
      if (error instanceof SessionNotFound) lastOf.set(sessionId, []);
    }
  });
  return runs.map((run) => {
    if (run.status !== "failed") return run;
    const isLast = lastOf.get(run.sessionId)?.some(({ runId }) => runId === run.runId);
    return { ...run, retryable: !run.subagent && isLast };
  });
}

/** Visits a few sessions at a time, each with its failed runs. A subagent's are left out, since its parent was told. */
async function eachSession(
  runs: readonly RunInfo[],
  visit: (sessionId: string, failed: readonly RunName[]) => Promise<void>,
): Promise<void> {
  const bySession = new Map<string, RunName[]>();
  for (const { sessionId, lane, runId, status, subagent } of runs)
    if (status === "failed" && !subagent)
      bySession.set(sessionId, [...(bySession.get(sessionId) ?? []), { sessionId, lane, runId }]);
  const sessions = bySession.entries();
  const work = async () => {
    for (const [sessionId, failed] of sessions) await visit(sessionId, failed);
  };
  await Promise.all(Array.from({ length: SESSIONS_AT_ONCE }, work));
}

/** The command checks this again. Looking first spares most sessions an opening, with its call of `agent`. */
function stillLast(repo: Repo, sessionId: string, failed: readonly RunName[], context: Context) {
  return viewSession(
    repo,
    sessionId,
    async (session) => {
      const heads = await Promise.all(failed.map(({ lane }) => session.getValue(laneHead(lane), context)));
      return failed.filter(({ runId }, at) => {
        const { operationId, rerunId, lastOperationId } = heads[at] ?? {};
        return (operationId ?? rerunId ?? lastOperationId) === runId;
      });
    },
    context,
  );
}
