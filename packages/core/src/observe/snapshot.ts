import {
  type AssistantMessage,
  type DeferredHandle,
  type Entry,
  frozen,
  type JsonObject,
  type ToolResultMessage,
} from "@keelson/session";
import type { OperationStatus, StatusInfo } from "../classify.ts";
import { applyFrames, type Frame } from "../frames.ts";
import { blankResponse } from "../response.ts";
import { type Drained, type InboxView, viewInbox } from "../state/inbox.ts";
import type { LaneState } from "../state/lane-state.ts";
import type { Operation, OperationKind, OperationState } from "../state/operation.ts";
import type { ActionInfo, MissingIdentityInfo, OperationResult, PendingApproval } from "../state/outcome.ts";
import type { LaneConfiguration } from "../state/settings.ts";
import type { ToolCallState, ToolOutput } from "../state/tool-batch.ts";

/** Names a tool call in events and snapshots. */
export interface ToolCallRef {
  readonly invocationId: string;
  readonly toolCallId: string;
  readonly toolName: string;
}

/** A call that has started and has no outcome yet. */
export interface RunningTool extends ToolCallRef {
  readonly args: JsonObject;
  /** Its latest update, or after a restart its last checkpoint. */
  readonly partialResult?: ToolOutput;
}

/** A call whose result waits for those before it. */
export interface FinishedTool extends ToolCallRef {
  readonly result: ToolResultMessage;
}

/** What an operation is doing or waiting for. An `operation_update` event replaces all of it. */
export interface OperationProgress {
  readonly status: OperationStatus;
  readonly missing?: MissingIdentityInfo;
  /** The step that a manual drive is parked before. */
  readonly action?: ActionInfo;
  readonly retry?: { readonly attempt: number; readonly maxAttempts: number; readonly nextAttemptAt: number };
  readonly deferred?: { readonly handle: DeferredHandle; readonly poll: number };
}

/** Names an open operation. */
export interface OperationHeader {
  readonly id: string;
  readonly kind: OperationKind;
  readonly startedAt: number;
}

/** An open operation, for display. */
export interface OperationSnapshot extends OperationHeader, OperationProgress {
  readonly drained?: Drained;
  /** The response so far. It is not part of the transcript. */
  readonly streamingMessage?: AssistantMessage;
  readonly runningTools: readonly RunningTool[];
  readonly finishedTools: readonly FinishedTool[];
  readonly approvals: readonly PendingApproval[];
}

/** All that is needed to show a lane. */
export interface LaneSnapshot extends InboxView {
  readonly lane: string;
  /** The committed entries from the newest compaction to the tip. */
  readonly transcript: readonly Entry[];
  readonly tipId: string | null;
  readonly configuration: LaneConfiguration;
  readonly operation: OperationSnapshot | null;
  readonly lastResult: OperationResult | null;
  readonly faulted: boolean;
}

/** A lane's state, with what is kept only to show it. */
export interface LaneView {
  readonly state: LaneState;
  readonly transcript: readonly Entry[];
  /** The frames of the response in flight. */
  readonly frames: readonly Frame[];
  /** The latest output of each running tool, by invocation id. */
  readonly toolUpdates: ReadonlyMap<string, ToolOutput>;
}

/** Adds to a status what the state says of a retry or a deferred response. */
export function operationProgress(
  state: OperationState,
  status: StatusInfo,
  action?: ActionInfo,
): OperationProgress {
  const { maxAttempts } = state.capture.retry;
  return frozen({
    ...status,
    action,
    retry:
      "notBefore" in state
        ? { attempt: state.attempt, maxAttempts, nextAttemptAt: state.notBefore }
        : undefined,
    deferred: "handle" in state ? { handle: state.handle, poll: state.poll } : undefined,
  });
}

/** A call as `approvals` lists it. */
export function pendingApproval(call: ToolCallState<"awaiting_approval">): PendingApproval {
  const { invocationId, toolName, args, expiresAt } = call;
  return frozen({ invocationId, toolName, args, expiresAt });
}

/** The snapshot of a lane. `progress` is null exactly when the lane is idle. */
export function laneSnapshot(
  view: LaneView,
  configuration: LaneConfiguration,
  progress: OperationProgress | null,
): LaneSnapshot {
  const { name, tipId, inbox, operation, lastResult } = view.state;
  return frozen({
    lane: name,
    transcript: Object.freeze([...view.transcript]),
    tipId,
    configuration,
    operation: operation && progress && operationSnapshot(view, operation, progress),
    ...viewInbox(inbox),
    lastResult,
    faulted: false,
  });
}

function operationSnapshot(
  view: LaneView,
  { meta, state }: Operation,
  progress: OperationProgress,
): OperationSnapshot {
  const runningTools: RunningTool[] = [];
  const finishedTools: FinishedTool[] = [];
  const approvals: PendingApproval[] = [];
  for (const call of state.at === "tools" ? state.batch.calls : []) {
    const { invocationId, toolCallId, toolName } = call;
    if (call.status === "effect_pending") {
      const partialResult = view.toolUpdates.get(invocationId);
      runningTools.push({ invocationId, toolCallId, toolName, args: call.args, partialResult });
    } else if (call.status === "outcome_ready") {
      finishedTools.push({ invocationId, toolCallId, toolName, result: call.result.message });
    } else if (call.status === "awaiting_approval" && !call.approval) {
      approvals.push(pendingApproval(call));
    }
  }
  const streaming = "request" in state && view.frames.length > 0;
  return {
    id: meta.id,
    kind: meta.kind,
    startedAt: meta.startedAt,
    ...progress,
    drained: state.control.status === "cancel_requested" ? state.control.drained : undefined,
    streamingMessage: streaming ? applyFrames(blankResponse(state.request), view.frames) : undefined,
    runningTools,
    finishedTools,
    approvals,
  };
}
