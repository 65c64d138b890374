// What core promises: the classifier, the readers, snapshots and events, the model port, and the stored state.
export {
  type IdentityRequirement,
  nextResumeIdentityRequirement,
  type OperationStatus,
  operationStatus,
  type Registry,
  type StatusInfo,
} from "./classify.ts";
export {
  COMMAND_KINDS,
  type Command,
  type CommandOf,
  type CommandOptions,
  checkCommand,
} from "./commands.ts";
export type { EntryProjector, EntryProjectors } from "./context/entry-messages.ts";
export { HarnessFault } from "./fault.ts";
export type { Frame } from "./frames.ts";
export {
  type CapturedStreamOptions,
  type Model,
  type ModelCall,
  type ModelCost,
  type ModelFailure,
  type ModelRequest,
  type ModelResponse,
  type Models,
  modelName,
  type StreamOptions,
  type ToolDeclaration,
} from "./models.ts";
export { laneNeeds, type Need, type UnfinishedLane } from "./needs.ts";
export { applyEvent } from "./observe/apply-event.ts";
export type {
  HarnessEvent,
  LaneEvent,
  LaneEventBody,
  LaneEventFields,
  StartedOperation,
  WatchEvent,
} from "./observe/events.ts";
export type { OperationProgress } from "./observe/progress.ts";
export { readSnapshots } from "./observe/read-snapshots.ts";
export type {
  FinishedTool,
  LaneSnapshot,
  OperationHeader,
  OperationSnapshot,
  RunningTool,
  ToolCallRef,
} from "./observe/snapshot.ts";
export type { QuotaUsage } from "./quotas/admission.ts";
export type { Quota } from "./quotas/quota.ts";
export { readUnfinishedLanes } from "./read-unfinished.ts";
export type { Redaction } from "./redact/plan.ts";
export { readOperation, readResult } from "./restore.ts";
export type { SetAside } from "./set-aside.ts";
export {
  type Admission,
  addresses,
  type SendRecord,
  type StoredResult,
  type StoredState,
} from "./state/addresses.ts";
export type { BackgroundSubagent } from "./state/background.ts";
export type { ChildRun, ClassifiedOperation } from "./state/family.ts";
export type { Drained, InboxItem, InboxView, PendingWrite, QueuedItem } from "./state/inbox.ts";
export type {
  ContextPosition,
  Control,
  DeferredWait,
  NavigationTarget,
  Operation,
  OperationKind,
  OperationMeta,
  OperationPhase,
  OperationScope,
  OperationState,
  ParentCall,
  RequestIntent,
  RetryWait,
  SummaryGoal,
  SummaryTask,
  Tally,
  TurnMarks,
} from "./state/operation.ts";
export {
  type ActionInfo,
  type ActionRequired,
  type CompactionOperationOutcome,
  type CompactionOutcome,
  type DriveOutcome,
  hasEnded,
  type NavigationOperationOutcome,
  type NavigationOutcome,
  type OperationError,
  type OperationResult,
  type Outcome,
  type OutcomeOf,
  type ResumeOutcome,
  type RunOperationOutcome,
  type RunOutcome,
  type SettledOutcome,
  type SettledResumeOutcome,
  type Suspended,
} from "./state/outcome.ts";
export type {
  Capture,
  CompactionSettings,
  LaneConfiguration,
  Limits,
  OperationSettings,
  QueueMode,
  RetryPolicy,
  ToolExecution,
} from "./state/settings.ts";
export type { DelayedMessage, Schedule, Timer } from "./state/timers.ts";
export type {
  FinalArguments,
  ToolBatch,
  ToolCallIdentity,
  ToolCallProgress,
  ToolCallState,
  ToolOutcome,
  ToolOutput,
} from "./state/tool-batch.ts";
export type {
  CallWait,
  MissingIdentityInfo,
  PendingApproval,
  Question,
  Suspension,
  Wait,
} from "./state/wait.ts";
export { isUnknownOutcome } from "./transitions/call-outcomes.ts";
export type { SummaryDecision } from "./transitions/summary.ts";
