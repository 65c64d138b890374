export type { SummaryDecision, ToolOutcome } from "@keelson/core";
export { type MessageInput, toPromptMessage } from "@keelson/session";
export type { AbortOptions, AbortRequest } from "./api/abort.ts";
export { type AbortAim, abortAimed, aimAbort } from "./api/aimed-abort.ts";
export { answerReader, type ParkedAnswer } from "./api/answer.ts";
export type { ApproveOptions, DecisionOptions } from "./api/approvals.ts";
export type { LaneOptions } from "./api/attach.ts";
export { checkAgent, type UnmetNeed } from "./api/check-agent.ts";
export type { DriveOptions } from "./api/drive-options.ts";
export {
  AgentHarness,
  type AgentHarnessConstructor,
  type OpenOperation,
  type SessionSnapshot,
} from "./api/harness.ts";
export type {
  AdmissionError,
  AgentLane,
  CompactionResult,
  NavigationResult,
  ResumeResult,
  RunResult,
} from "./api/lane.ts";
export type { DecisionResult, QueueResult, ResolveResult } from "./api/lane-inputs.ts";
export { type CurrentOperationInfo, type LaneInfo, type OpenRun, openRuns } from "./api/observe.ts";
export { type OutboxShelf, questionShelf, resultShelf } from "./api/outbox.ts";
export { quotaUsage } from "./api/quota-usage.ts";
export type {
  CompactOptions,
  NavigateOptions,
  OperationOptions,
  OperationRequest,
  PromptRequest,
  RunOptions,
} from "./api/request.ts";
export { rerunFailed } from "./api/rerun.ts";
export type { ScheduleOptions, ScheduleReceipt } from "./api/schedules.ts";
export type {
  CancelQueuedAnswer,
  SendOptions,
  SendReceipt,
} from "./api/send.ts";
export type { SignalReceipt } from "./api/signals.ts";
export { isStandIn, NO_AGENT, namesLeftRun, standIn, startSent } from "./api/stand-in.ts";
export { type SubagentOptions, subagent } from "./api/subagents/subagent.ts";
export { deliverDue, nextTimerAt } from "./api/timers.ts";
export { type Clock, systemClock } from "./clock.ts";
export { type AgentFields, type AgentHarnessOptions, type AgentOptions, HOSTING } from "./config/options.ts";
export { checkLimits } from "./config/policies.ts";
export type { RunRef, SystemPrompt } from "./config/run-ref.ts";
export type { Serving, Supplying, ToolList } from "./config/tool-context.ts";
export { typedOutcome } from "./drive/output.ts";
export * from "./errors.ts";
export { Backlog } from "./events/backlog.ts";
export { EventBus, type EventOf, type Events } from "./events/bus.ts";
export { checkCallback } from "./events/check-listener.ts";
export { type Watch, Watcher } from "./events/watcher.ts";
export {
  type HookHandler,
  type HookInvocation,
  type HookMap,
  type HookName,
  type Hooks,
  isHookName,
} from "./hooks.ts";
export { checkRecurrence, nextSlot } from "./input/cron.ts";
export { compileSchema, type Infer, type Schema } from "./input/schema.ts";
export { toToolOutcome } from "./input/tool-result.ts";
export { observeWaits, stopwatch } from "./metrics.ts";
export { InvalidResource, loadPromptTemplates, loadSkills } from "./resources/load.ts";
export { formatSkillList, type PromptTemplate, type Resources, type Skill } from "./resources/resources.ts";
export * from "./tool.ts";
