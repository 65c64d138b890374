// Every run has a row in the index, which `Repo.runs` reads. Its key starts with the run's status and time, so a page of
// runs is the end of a few ranges. A run with an actor has a second row, under that actor.
import type { ValueAddress } from "./addresses.ts";
import { frozen } from "./json.ts";
import type { IndexRow } from "./storage.ts";
import { indexRow, type SetWrite, timeKey } from "./store-index.ts";
import { unpricedIn } from "./usage.ts";

/** The statuses of open runs that have rows of their own, in the order in which a run may pass through them. */
export const OPEN_RUN_STATUSES = ["resumable", "waiting", "aborting"] as const;
/** The ways in which a run ends. */
export const ENDED_RUN_STATUSES = ["completed", "failed", "aborted"] as const;

/** The keys of `operationRow` start with this. */
export const OPERATION_PREFIX = "operation/";

/** How a run stands in the store, which cannot tell one that is being driven from one that is `resumable`. */
export type RunStatus = (typeof OPEN_RUN_STATUSES | typeof ENDED_RUN_STATUSES)[number] | "set_aside";

/** What is known of a run without opening its session. It holds no text of a message or an error. */
export interface RunInfo {
  readonly sessionId: string;
  readonly runId: string;
  readonly lane: string;
  readonly status: RunStatus;
  /** Unix milliseconds. */
  readonly startedAt: number;
  readonly endedAt?: number;
  readonly actor?: string;
  /** Once it has ended. As in its result, this and `costUsd` include the subagents that worked for its calls. */
  readonly totalTokens?: number;
  readonly costUsd?: number;
  /** The tokens that `costUsd` leaves out, since they have no price. It is absent if there are none. */
  readonly unpricedTokens?: number;
  /** Why it failed. */
  readonly error?: { readonly code: string };
  /** It is a subagent's. */
  readonly subagent?: true;
}

/** A run as its own session knows it. A row cannot name the session, which an import may rename. */
export type IndexedRun = Omit<RunInfo, "sessionId">;

/** The parts of an operation's stored result that its rows are made from. */
export interface EndedRun {
  readonly runId: string;
  readonly kind: string;
  readonly lane: string;
  readonly startedAt: number;
  readonly endedAt: number;
  readonly actor?: string | undefined;
  readonly usage: { readonly totalTokens: number; readonly cost: { readonly total: number } };
  readonly unpricedTokens?: number | undefined;
  readonly error?: { readonly code: string } | undefined;
}

/** The keys of the runs with this status, or of this actor's among them, start with this. */
export function runPrefix(status: RunStatus, actor: string | undefined): string {
  return `${runsOf(actor)}${status}/`;
}

function runsOf(actor: string | undefined): string {
  // The actor is quoted, so that no actor's prefix is the start of another's.
  return actor === undefined ? "run/" : `actor/${JSON.stringify(actor)}/`;
}

/** What follows the prefix in a run's key. Runs are ordered by it, whatever their status. */
export function runPosition({ runId, startedAt, endedAt }: IndexedRun): string {
  return `${timeKey(endedAt ?? startedAt)}/${runId}`;
}

/** Where a run's rows are. */
export function runAddresses(run: IndexedRun): ValueAddress<unknown>[] {
  const actors = run.actor === undefined ? [undefined] : [undefined, run.actor];
  return actors.map((actor) => indexRow(runPrefix(run.status, actor) + runPosition(run)));
}

/** A run's rows. */
export function runRows(run: IndexedRun): SetWrite[] {
  const value = frozen({ ...run, runId: undefined, status: undefined });
  return runAddresses(run).map(({ namespace, key }) => ({ type: "set", namespace, key, value }));
}

/** A compaction or a navigation is no run. So that a listing can tell, it has this row while it waits or is being aborted. */
export function operationRow(status: "waiting" | "aborting", operationId = ""): ValueAddress<number> {
  return indexRow(`${OPERATION_PREFIX}${status}/${operationId}`);
}

/** A run that has ended with this result. */
export function endedRun(result: EndedRun, isSubagent: boolean): IndexedRun {
  const { runId, kind, lane, startedAt, endedAt, actor, usage, error } = result;
  return {
    runId,
    status: kind as RunStatus,
    lane,
    startedAt,
    endedAt,
    actor,
    totalTokens: usage.totalTokens,
    costUsd: usage.cost.total,
    unpricedTokens: unpricedIn(result) || undefined,
    error: error && { code: error.code },
    subagent: isSubagent || undefined,
  };
}

/** The run of a row that was found under `runPrefix(status, actor)`, for some status. */
export function runOfRow({ sessionId, key, value }: IndexRow, actor: string | undefined): RunInfo {
  const statusAt = runsOf(actor).length;
  const slashAt = key.indexOf("/", statusAt);
  const status = key.slice(statusAt, slashAt) as RunStatus;
  const runId = key.slice(key.indexOf("/", slashAt + 1) + 1);
  return { sessionId, runId, status, ...(value as Omit<IndexedRun, "runId" | "status">) };
}
