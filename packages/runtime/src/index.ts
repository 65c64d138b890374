export { type MessageInput, toPromptMessage } from "@keelson/session";
export type { LaneOptions } from "./attach.ts";
export { type Clock, systemClock } from "./clock.ts";
export type { AgentHarnessOptions, AgentOptions, RunRef, SystemPrompt } from "./config/options.ts";
export { typedOutcome } from "./drive/output.ts";
export * from "./errors.ts";
export { Backlog } from "./events/backlog.ts";
export type { EventOf, Events } from "./events/bus.ts";
export type { Watch } from "./events/watcher.ts";
export { AgentHarness, type OpenOperation, type SessionSnapshot } from "./harness.ts";
export {
  type HookHandler,
  type HookInvocation,
  type HookMap,
  type HookName,
  type Hooks,
  isHookName,
  type SummaryDecision,
} from "./hooks.ts";
export { compileSchema, type Infer, type Schema } from "./input/schema.ts";
export type { ToolOutcome } from "./input/tool-result.ts";
export type { AbortRequest } from "./lane/abort.ts";
export type { DecisionOptions } from "./lane/approvals.ts";
export type { DriveOptions } from "./lane/drive-options.ts";
export type { CancelQueuedAnswer } from "./lane/inbox.ts";
export type {
  AdmissionError,
  AgentLane,
  DecisionResult,
  QueueResult,
  ResumeResult,
  RunResult,
} from "./lane/lane.ts";
export type { LaneInfo } from "./lane/observe.ts";
export type {
  CompactOptions,
  NavigateOptions,
  OperationOptions,
  OperationRequest,
  PromptRequest,
  RunOptions,
} from "./lane/request.ts";
export type { SendOptions, SendReceipt } from "./lane/send.ts";
export { InvalidResource, loadPromptTemplates, loadSkills } from "./resources/load.ts";
export { formatSkillList, type PromptTemplate, type Resources, type Skill } from "./resources/resources.ts";
export { type SubagentOptions, subagent } from "./subagent.ts";
export * from "./tool.ts";
