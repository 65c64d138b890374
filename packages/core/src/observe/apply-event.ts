import { frozen } from "@keelson/session";
import { applyFrames } from "../frames.ts";
import { updateTimers } from "../state/timers.ts";
import type { WatchEvent } from "./events.ts";
import { type LaneSnapshot, type OperationSnapshot, runningTool } from "./snapshot.ts";

/** The snapshot after one more of its watch's events. It changes neither argument. */
export function applyEvent(snapshot: LaneSnapshot, event: WatchEvent): LaneSnapshot {
  if (event.type === "resync") return event.snapshot;
  if (event.type === "fault") return frozen({ ...snapshot, faulted: true });
  if (event.lane !== snapshot.lane) return snapshot;
  const operation = snapshot.operation && applyToOperation(snapshot.operation, event);
  const changes = laneChanges(snapshot, event);
  return changes || operation !== snapshot.operation
    ? frozen({ ...snapshot, operation, ...changes })
    : snapshot;
}

function laneChanges(snapshot: LaneSnapshot, event: WatchEvent): Partial<LaneSnapshot> | undefined {
  switch (event.type) {
    case "run_start":
    case "compaction_start":
    case "navigation_start":
      return (
        event.operation && {
          operation: { ...event.operation, runningTools: [], finishedTools: [], approvals: [], waits: [] },
        }
      );
    case "run_end":
    case "compaction_end":
    case "navigation_end":
      return event.result && { operation: null, lastResult: event.result };
    case "entry_added": {
      const entry = frozen(event.entry);
      if (entry.type === "compaction")
        return { transcript: [entry], transcriptCut: undefined, tipId: entry.id };
      return { transcript: Object.freeze([...snapshot.transcript, entry]), tipId: entry.id };
    }
    case "queue_update":
      return { queues: event.queues, pendingWrites: event.pendingWrites };
    case "timer_update":
      return { timers: updateTimers(snapshot.timers, frozen(event)), timersLeftOut: event.leftOut };
    case "background_update":
      return { background: event.background.length > 0 ? event.background : undefined };
    case "config_update":
      return event.configuration && { configuration: event.configuration };
    default:
      return undefined;
  }
}

function applyToOperation(operation: OperationSnapshot, event: WatchEvent): OperationSnapshot {
  const { streamingMessage, runningTools, finishedTools, approvals } = operation;
  switch (event.type) {
    case "operation_update": {
      const { status, missing, action, retry, deferred, approvals = [], waits = [] } = event;
      return { ...operation, status, missing, action, retry, deferred, approvals, waits };
    }
    case "operation_abort":
      return { ...operation, drained: event.drained };
    case "message_start":
      return event.message.role === "assistant"
        ? { ...operation, streamingMessage: event.message }
        : operation;
    case "message_update":
      return streamingMessage
        ? { ...operation, streamingMessage: applyFrames(streamingMessage, [event.frame]) }
        : operation;
    case "message_end":
      return streamingMessage ? { ...operation, streamingMessage: undefined } : operation;
    case "entry_added":
      return { ...operation, finishedTools: without(finishedTools, event.entry.id) };
    case "tool_start":
      return { ...operation, runningTools: merge(runningTools, runningTool(event)) };
    case "tool_update": {
      const { invocationId, partialResult } = event;
      const updated = runningTools.map((row) =>
        row.invocationId === invocationId ? { ...row, partialResult } : row,
      );
      return { ...operation, runningTools: updated };
    }
    case "tool_end": {
      const { type: _type, lane: _lane, runId: _runId, ...finished } = event;
      return {
        ...operation,
        runningTools: without(runningTools, event.invocationId),
        approvals: without(approvals, event.invocationId),
        finishedTools: merge(finishedTools, finished),
      };
    }
    case "approval_requested": {
      const { invocationId, toolName, args, expiresAt, editError } = event;
      const approval = { invocationId, toolName, args, expiresAt, editError };
      return { ...operation, approvals: merge(approvals, approval) };
    }
    case "approval_decided":
      return { ...operation, approvals: without(approvals, event.invocationId) };
    default:
      return operation;
  }
}

function without<Row extends { invocationId: string }>(rows: readonly Row[], invocationId: string): Row[] {
  return rows.filter((row) => row.invocationId !== invocationId);
}

/** Adds or updates a row, in source order, which is the order of the ids. */
function merge<Row extends { invocationId: string }>(rows: readonly Row[], row: Row): Row[] {
  const old = rows.find(({ invocationId }) => invocationId === row.invocationId);
  return [...without(rows, row.invocationId), { ...old, ...row }].sort((a, b) =>
    a.invocationId < b.invocationId ? -1 : 1,
  );
}
