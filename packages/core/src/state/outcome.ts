import type {
  AssistantMessage,
  Attribution,
  InputContent,
  JsonObject,
  JsonValue,
  Usage,
} from "@keelson/session";
import type { Drained, RunTerms } from "./inbox.ts";
import type { OperationKind, OperationPhase } from "./operation.ts";
import type { Suspension } from "./wait.ts";

/** Why an operation failed. */
export interface OperationError {
  readonly code:
    | "provider_error"
    | "retries_exhausted"
    | "context_overflow"
    | "summary_failed"
    | "limit_reached"
    | "quota_reached"
    | "invalid_output"
    | "invalid_tool_calls"
    | "hook_failed"
    | "configuration_error";
  readonly message: string;
}

/** Names the operation that an outcome belongs to. */
export interface OutcomeOf<Kind extends OperationKind = OperationKind> {
  readonly operation: Kind;
  readonly runId: string;
}

/** How a subagent's run ended, for its parent's model. */
export interface Report {
  readonly content: string | readonly InputContent[];
  readonly json?: true;
  readonly isError?: boolean;
}

/** The immutable record of an operation that ended. */
export interface OperationResult<Output = JsonValue> extends OutcomeOf, Attribution {
  readonly kind: "completed" | "declined" | "aborted" | "failed";
  readonly lane: string;
  /** The lane that it reports to, if it was a background subagent's run. */
  readonly reportsTo?: string;
  /** If such a run has completed: its answer as `after_tool` left it, which is all that its parent's model gets. */
  readonly report?: Report;
  readonly fromTipId: string | null;
  readonly tipId: string | null;
  readonly startedAt: number;
  readonly endedAt: number;
  readonly usage: Usage;
  readonly error?: OperationError;
  /** The run's last response. */
  readonly finalMessage?: AssistantMessage;
  /** The validated answer of a run that was given an `output` schema. */
  readonly output?: Output;
  readonly drained?: Drained;
  /** Of a failed run that had an output schema, limits or a timeout of its own: what a retry keeps. */
  readonly terms?: Pick<RunTerms, "outputSchema" | "limits"> & { readonly timeoutMs?: number };
}

/** The operation is still open, and no process needs to stay alive for it. */
export type Suspended = OutcomeOf & { readonly kind: "suspended" } & Suspension;

/** The step that a manual drive is parked before. */
export type ActionInfo =
  | {
      readonly kind: "transition";
      /** The state that it starts from. */
      readonly at: OperationPhase["at"];
      readonly name: string;
    }
  | { readonly kind: "hook"; readonly name: string }
  | { readonly kind: "request"; readonly purpose: string; readonly model: string }
  | {
      readonly kind: "tool";
      readonly invocationId: string;
      readonly toolName: string;
      readonly args: JsonObject;
    }
  | { readonly kind: "timer"; readonly until: number };

/** A manual drive is parked. */
export interface ActionRequired extends OutcomeOf {
  readonly kind: "action_required";
  readonly action: ActionInfo;
}

/** Where a drive stopped, when it does not park. */
export type SettledOutcome<Output = JsonValue> = OperationResult<Output> | Suspended;

/** Where a drive stopped. */
export type Outcome<Output = JsonValue> = SettledOutcome<Output> | ActionRequired;

/** Where a run stopped. */
export type RunOutcome<Output = JsonValue> = Outcome<Output>;

/** Where a compaction stopped. It has no output. */
export type CompactionOutcome = Outcome<never>;

/** Where a navigation stopped. It has no output. */
export type NavigationOutcome = Outcome<never>;

/** A `RunOutcome` that says so in `operation`. */
export type RunOperationOutcome<Output = JsonValue> = RunOutcome<Output> & OutcomeOf<"run">;

/** A `CompactionOutcome` that says so in `operation`. */
export type CompactionOperationOutcome = CompactionOutcome & OutcomeOf<"compaction">;

/** A `NavigationOutcome` that says so in `operation`. */
export type NavigationOperationOutcome = NavigationOutcome & OutcomeOf<"navigation">;

/** Where an operation of any kind stopped. `operation` and `kind` both narrow it. */
export type ResumeOutcome = RunOperationOutcome | CompactionOperationOutcome | NavigationOperationOutcome;

/** A `ResumeOutcome` that is not parked. */
export type SettledResumeOutcome = Exclude<ResumeOutcome, { kind: "action_required" }>;

/** Where `drive` stopped. A parked step names its operation, ready for the next `drive`. */
export type DriveOutcome = SettledOutcome | (ActionRequired & { readonly operationId: string });

/** Whether the operation has ended. */
export function hasEnded<Stopped extends Outcome<unknown>>(
  outcome: Stopped,
): outcome is Exclude<Stopped, { kind: "suspended" | "action_required" }> {
  return outcome.kind !== "suspended" && outcome.kind !== "action_required";
}
