// Keeps the rows by which `Repo.list`, `runs` and `spend` see an open operation. Its last rows are written as it ends.
import {
  type IndexedRun,
  LAST_RUN_FAILED,
  MAIN_LANE,
  OPEN_RUN_STATUSES,
  operationRow,
  runAddresses,
  runRows,
  stretchRow,
  type ValueAddress,
  type Write,
  write,
} from "@keelson/session";
import { dueAt, ownWaits } from "../waits.ts";
import { isDelegated } from "./family.ts";
import type { LaneState } from "./lane-state.ts";
import type { Operation } from "./operation.ts";

/**
 * An operation's status as the index has it. A row changes only with a commit to its own lane, so this knows no clock
 * and no other lane: a run is `waiting` until it has been woken, and for as long as its subagent has stopped.
 */
function storedStatus(operation: Operation): (typeof OPEN_RUN_STATUSES)[number] {
  if (operation.state.control.status === "cancel_requested") return "aborting";
  const [first] = ownWaits(operation);
  if (!first || first.kind === "retry" || first.kind === "deferred") return "resumable";
  return dueAt(operation) === 0 ? "resumable" : "waiting";
}

/** A lane's open run, if it has one. */
export function openRun(lane: LaneState | undefined): IndexedRun | undefined {
  if (lane?.operation?.meta.kind !== "run") return undefined;
  const { id: runId, startedAt, actor } = lane.operation.meta;
  const subagent = isDelegated(lane) || undefined;
  return { runId, status: storedStatus(lane.operation), lane: lane.name, startedAt, actor, subagent };
}

/** Moves the rows of a lane's open run, if its status has changed. */
export function writeOpenRun(writes: Write[], before: LaneState | undefined, after: LaneState): void {
  const was = openRun(before);
  const is = openRun(after);
  if (was?.runId === is?.runId && was?.status === is?.status && !before?.unindexed) return;
  // The migration from format 1 had to judge the status by itself.
  const stale = !was
    ? []
    : before?.unindexed
      ? OPEN_RUN_STATUSES.map((status) => ({ ...was, status }))
      : [was];
  writes.push(...stale.flatMap(runAddresses).map(write.delete), ...(is ? runRows(is) : []));
}

/** The row of a lane's open compaction or navigation, if that has one. */
export function openOperationRow(lane: LaneState | undefined): ValueAddress<number> | undefined {
  if (!lane?.operation || lane.operation.meta.kind === "run") return undefined;
  const status = storedStatus(lane.operation);
  return status === "resumable" ? undefined : operationRow(status, lane.operation.meta.id);
}

/** Moves that row, if the status has changed. */
export function writeOpenOperation(writes: Write[], before: LaneState | undefined, after: LaneState): void {
  const was = openOperationRow(before);
  const is = openOperationRow(after);
  if (was?.key === is?.key) return;
  if (was) writes.push(write.delete(was));
  if (is) writes.push(write.set(is, 0));
}

/** Writes the row of an open operation's stretch: its start as it begins or goes on, and its sums when it waits. */
export function writeOpenStretch(writes: Write[], before: LaneState | undefined, after: LaneState): void {
  const was = before?.operation;
  const is = after.operation;
  const old = was?.state.tally.stretch;
  const stretch = is?.state.tally.stretch;
  if (!is || !stretch) return;
  const hadSums = Boolean(was && ownWaits(was).length > 0);
  const { firstSeq, firstAt, actor, lastSeq } = stretch;
  if (ownWaits(is).length > 0) {
    if (!hadSums || old?.lastSeq !== lastSeq) writes.push(stretchRow(stretch));
  } else if (hadSums || old?.firstSeq !== firstSeq) writes.push(stretchRow({ firstSeq, firstAt, actor }));
}

/** Keeps the row that tells a listing that `main`'s last run failed. After a run that did not, it costs no write. */
export function writeLastRunFailed(writes: Write[], before: LaneState | undefined, after: LaneState): void {
  const was = newestRun(before);
  const is = newestRun(after);
  if (after.name !== MAIN_LANE || !is || (was?.id === is.id && was.failed === is.failed)) return;
  // A compaction or a navigation hides how the run before it ended.
  const mayBeSet = was ? was.failed : Boolean(before?.lastResult);
  if (is.failed) writes.push(write.set(LAST_RUN_FAILED, is.id));
  else if (mayBeSet) writes.push(write.delete(LAST_RUN_FAILED));
}

function newestRun(lane: LaneState | undefined) {
  if (lane?.operation?.meta.kind === "run") return { id: lane.operation.meta.id, failed: false };
  const result = lane?.lastResult;
  return result?.operation === "run" ? { id: result.runId, failed: result.kind === "failed" } : undefined;
}
