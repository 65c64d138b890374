import type { AssistantMessage, DeferredHandle, JsonObject, JsonValue, Usage } from "@keelson/session";
import type { Drained } from "./inbox.ts";
import type { OperationKind, OperationPhase } from "./operation.ts";

/** Why an operation failed. */
export interface OperationError {
  readonly code:
    | "provider_error"
    | "retries_exhausted"
    | "context_overflow"
    | "summary_failed"
    | "limit_reached"
    | "invalid_output"
    | "hook_failed"
    | "configuration_error";
  readonly message: string;
}

/** Names the operation that an outcome belongs to. */
export interface OutcomeOf<Kind extends OperationKind = OperationKind> {
  readonly operation: Kind;
  readonly runId: string;
}

/** The immutable record of an operation that ended. */
export interface OperationResult<Output = JsonValue> extends OutcomeOf {
  readonly kind: "completed" | "declined" | "aborted" | "failed";
  readonly lane: string;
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
}

/** What a lane needs and this process has not registered. */
export interface MissingIdentityInfo {
  readonly tools: readonly string[];
  /** As `provider/id`. */
  readonly model?: string;
}

/** A tool call that waits for a decision. Exactly these arguments will run. */
export interface PendingApproval {
  readonly invocationId: string;
  readonly toolName: string;
  readonly args: JsonObject;
  /** When it will be denied if nobody has decided. */
  readonly expiresAt?: number;
}

/** Why an open operation cannot go on for now. */
export type Suspension =
  | { readonly reason: "deferred"; readonly handle: DeferredHandle }
  | { readonly reason: "missing_identities"; readonly missing: MissingIdentityInfo }
  | { readonly reason: "retry"; readonly attempt: number; readonly nextAttemptAt: number }
  | { readonly reason: "approval"; readonly approvals: readonly PendingApproval[] };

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

/** Whether the operation has ended. */
export function hasEnded<Output>(outcome: Outcome<Output>): outcome is OperationResult<Output> {
  return outcome.kind !== "suspended" && outcome.kind !== "action_required";
}
