import type {
  ApprovalDecision,
  Entry,
  HistoryChange,
  Message,
  ModelIdentity,
  UsageRow,
} from "@keelson/session";
import type { Frame } from "../frames.ts";
import type { BackgroundSubagent } from "../state/background.ts";
import type { Drained, InboxView } from "../state/inbox.ts";
import type { OperationResult } from "../state/outcome.ts";
import type { LaneConfiguration } from "../state/settings.ts";
import type { TimerUpdate } from "../state/timers.ts";
import type { ToolOutput } from "../state/tool-batch.ts";
import type { PendingApproval, RetryCount, Suspension } from "../state/wait.ts";
import type { OperationProgress } from "./progress.ts";
import type { FinishedTool, LaneSnapshot, OperationHeader, RunningTool, ToolCallRef } from "./snapshot.ts";

/** An operation as it starts. */
export type StartedOperation = OperationHeader & OperationProgress;

/** The fields of each event of a lane, besides `type`, `lane` and `runId`. */
export interface LaneEventFields {
  run_start: { operation: StartedOperation };
  run_suspend: Suspension;
  run_resume: Record<never, never>;
  run_end: { result: OperationResult };
  turn_start: Record<never, never>;
  turn_end: Record<never, never>;
  message_start: { message: Message };
  message_update: { frame: Frame };
  message_end: { message: Message };
  entry_added: { entry: Entry };
  tool_start: Omit<RunningTool, "partialResult">;
  tool_update: ToolCallRef & { partialResult: ToolOutput };
  tool_end: FinishedTool;
  approval_requested: PendingApproval;
  approval_decided: ApprovalDecision & { invocationId: string; toolName: string };
  /** A signal has failed a wait's schema, or a tool has gone on after it stopped to wait. The wait goes on. */
  wait_error: { invocationId: string; toolName: string; error: string; signalId?: string };
  retry_scheduled: RetryCount & { nextAttemptAt: number; error: string };
  retry_start: { attempt: number };
  retry_end: { attempt: number; success: boolean };
  /** `error` is the last failure in this attempt. There is none if `from` was skipped for its cool-down. */
  model_fallback: { from: ModelIdentity; to: ModelIdentity; error?: string; omitted?: number };
  /** A fallback is of no use, for a cause that waiting does not mend, such as a bad key. The run goes on without it. */
  fallback_failed: { model: ModelIdentity; error: string };
  /** From now on `model` is shown its history with these changes too, because it refused it. */
  history_adapted: { model: ModelIdentity; changes: readonly HistoryChange[]; description: string };
  queue_update: InboxView;
  timer_update: TimerUpdate;
  /** All of the lane's background subagents that are now at work. */
  background_update: { background: readonly BackgroundSubagent[] };
  operation_update: OperationProgress;
  operation_abort: { drained: Drained };
  /** `operation` and `result` are present when the compaction is an operation of its own. */
  compaction_start: { reason: "manual" | "threshold" | "overflow"; operation?: StartedOperation };
  compaction_end: {
    reason: "manual" | "threshold" | "overflow";
    outcome: OperationResult["kind"];
    result?: OperationResult;
  };
  navigation_start: { targetId: string | null; operation: StartedOperation };
  navigation_end: { result: OperationResult };
  usage: { row: UsageRow };
  config_update: { property: string; configuration: LaneConfiguration };
  lane_created: { at: string | null };
}

/** An event of a lane, before it is told which lane. */
export type LaneEventBody = {
  [Type in keyof LaneEventFields]: Readonly<{ type: Type } & LaneEventFields[Type]>;
}[keyof LaneEventFields];

/** Something that happened on a lane. `runId` is there while the lane has an operation. */
export type LaneEvent = LaneEventBody & { readonly lane: string; readonly runId?: string };

/** Anything that a harness tells its listeners. All of it is frozen, plain JSON. */
export type HarnessEvent =
  | LaneEvent
  | {
      readonly type: "config_update";
      readonly lane?: never;
      readonly property: string;
      readonly configuration?: never;
    }
  | {
      readonly type: "handler_error";
      readonly lane?: string;
      readonly runId?: string;
      /** The hook's name, or the type of the event whose listener threw. */
      readonly handler: string;
      readonly error: string;
    }
  | { readonly type: "fault"; readonly lane?: never; readonly error: string };

/** What a watcher receives. A `resync` replaces its snapshot, and stands for all the events that it missed. */
export type WatchEvent<Snapshot = LaneSnapshot> =
  HarnessEvent | { readonly type: "resync"; readonly lane?: never; readonly snapshot: Snapshot };
