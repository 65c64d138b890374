import {
  type ApprovalDecision,
  type AssistantMessage,
  type Entry,
  fitPage,
  frozen,
  type JsonObject,
  jsonSize,
  type MessageBody,
  type ToolResultMessage,
} from "@keelson/session";
import { applyFrames, type Frame } from "../frames.ts";
import { blankResponse } from "../response.ts";
import type { SetAside } from "../set-aside.ts";
import type { BackgroundSubagent } from "../state/background.ts";
import { type Drained, type InboxView, viewInbox } from "../state/inbox.ts";
import type { LaneState } from "../state/lane-state.ts";
import type { Operation, OperationKind } from "../state/operation.ts";
import type { OperationResult } from "../state/outcome.ts";
import type { LaneConfiguration } from "../state/settings.ts";
import { type Timer, timersLeftOut } from "../state/timers.ts";
import type { ToolCallIdentity, ToolCallState, ToolOutput } from "../state/tool-batch.ts";
import type { PendingApproval, Wait } from "../state/wait.ts";
import type { OperationProgress } from "./progress.ts";

/** Names a tool call in events and snapshots. */
export interface ToolCallRef {
  readonly invocationId: string;
  readonly toolCallId: string;
  readonly toolName: string;
}

/** A call that has started and has no outcome yet. */
export interface RunningTool extends ToolCallIdentity {
  readonly args: JsonObject;
  /** The decision that let it start, if it needed one. */
  readonly approval?: ApprovalDecision;
  /** Its latest update, or after a restart its last checkpoint. */
  readonly partialResult?: ToolOutput;
}

/** A call whose result waits for those before it, with what its entry will say of it. */
export interface FinishedTool
  extends ToolCallIdentity,
    Pick<MessageBody, "args" | "approval" | "external" | "startedAt" | "recovered" | "causes"> {
  readonly result: ToolResultMessage;
}

/** A call that has started, as snapshots and `tool_start` show it. */
export function runningTool(call: RunningTool): RunningTool {
  const { invocationId, toolCallId, toolName, contentIndex, args, approval } = call;
  return { invocationId, toolCallId, toolName, contentIndex, args, approval };
}

/** A call that has its outcome, as snapshots and `tool_end` show it. */
export function finishedTool(call: ToolCallState<"outcome_ready">): FinishedTool {
  const { invocationId, toolCallId, toolName, contentIndex } = call;
  const { message: result, args, approval, external, startedAt, recovered, causes } = call.result;
  const facts = { args, approval, external, startedAt, recovered, causes };
  return { invocationId, toolCallId, toolName, contentIndex, result, ...facts };
}

/** Names an open operation. */
export interface OperationHeader {
  readonly id: string;
  readonly kind: OperationKind;
  readonly startedAt: number;
  /** Who it acts for, if it was told. */
  readonly actor?: string;
}

/** An open operation, for display. */
export interface OperationSnapshot extends OperationHeader, OperationProgress {
  readonly drained?: Drained;
  /** The response so far. It is not part of the transcript. */
  readonly streamingMessage?: AssistantMessage;
  readonly runningTools: readonly RunningTool[];
  readonly finishedTools: readonly FinishedTool[];
  readonly approvals: readonly PendingApproval[];
  readonly waits: readonly Wait[];
}

/** All that is needed to show a lane. */
export interface LaneSnapshot extends InboxView {
  readonly lane: string;
  /** The committed entries from the newest compaction to the tip. */
  readonly transcript: readonly Entry[];
  /** The transcript was too large to be shown, and has only its newest entries. */
  readonly transcriptCut?: true;
  readonly tipId: string | null;
  readonly configuration: LaneConfiguration;
  readonly operation: OperationSnapshot | null;
  /** Its schedules and its 100 soonest delayed messages, soonest first. Absent if it has none. */
  readonly timers?: readonly Timer[];
  /** How many later delayed messages it has, if any. */
  readonly timersLeftOut?: number;
  /** Its subagents that are at work in the background, oldest first. Absent if there are none. */
  readonly background?: readonly BackgroundSubagent[];
  readonly lastResult: OperationResult | null;
  readonly faulted: boolean;
  /** Why a host has set the session aside, if it has. The transcript is then cut at 1 MiB. */
  readonly setAside?: SetAside;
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

/** How much of a transcript is read from a store, or sent over a network, only to be shown. */
export const SHOWN_TRANSCRIPT_BYTES = 32 * 1024 * 1024;

/** Whether a transcript starts neither at a compaction nor at the root. */
export function isCut([first]: readonly Entry[]): boolean {
  return first !== undefined && first.type !== "compaction" && first.parentId !== null;
}

/** A snapshot to send, with no more of its transcript than is shown. */
export function cutSnapshot(snapshot: LaneSnapshot): LaneSnapshot {
  const newest = fitPage(snapshot.transcript.toReversed(), { maxBytes: SHOWN_TRANSCRIPT_BYTES }, jsonSize);
  return newest.length < snapshot.transcript.length
    ? { ...snapshot, transcript: newest.reverse(), transcriptCut: true }
    : snapshot;
}

/** The snapshot of a lane. `progress` is null exactly when the lane is idle. */
export function laneSnapshot(
  view: LaneView,
  configuration: LaneConfiguration,
  progress: OperationProgress | null,
): LaneSnapshot {
  const { name, tipId, inbox, timers, background, operation, lastResult } = view.state;
  return frozen({
    lane: name,
    transcript: Object.freeze([...view.transcript]),
    transcriptCut: isCut(view.transcript) || undefined,
    tipId,
    configuration,
    operation: operation && progress && operationSnapshot(view, operation, progress),
    ...viewInbox(inbox),
    timers,
    timersLeftOut: timersLeftOut(view.state),
    background,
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
  for (const call of state.at === "tools" ? state.batch.calls : []) {
    if (call.status === "effect_pending" || call.status === "awaiting_result") {
      runningTools.push({ ...runningTool(call), partialResult: view.toolUpdates.get(call.invocationId) });
    } else if (call.status === "outcome_ready") {
      finishedTools.push(finishedTool(call));
    }
  }
  const streaming = "request" in state && view.frames.length > 0;
  return {
    id: meta.id,
    kind: meta.kind,
    startedAt: meta.startedAt,
    actor: meta.actor,
    ...progress,
    drained: state.control.status === "cancel_requested" ? state.control.drained : undefined,
    streamingMessage: streaming ? applyFrames(blankResponse(state.request), view.frames) : undefined,
    runningTools,
    finishedTools,
    approvals: progress.approvals ?? [],
    waits: progress.waits ?? [],
  };
}
