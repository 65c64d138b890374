import type {
  ApprovalDecision,
  InputContent,
  JsonObject,
  JsonValue,
  MessageBody,
  ToolResultMessage,
  Usage,
} from "@keelson/session";
import type { CallWait } from "./wait.ts";

/** A `safe` tool is rerun at most this often without making progress. */
export const MAX_REPLAYS = 3;

/** What a tool has to show, finished or not. */
export interface ToolOutput {
  readonly content: readonly InputContent[];
  readonly details?: JsonValue;
}

/** A tool's result, in the form that is stored. */
export interface ToolOutcome extends ToolOutput {
  readonly isError: boolean;
  readonly usage?: Usage;
  readonly terminate?: boolean;
  /** The call was refused for how the model wrote it, and not by a person or a hook. */
  readonly mistake?: true;
}

/** What stays the same through a call's life. */
export interface ToolCallIdentity {
  /** The id of the call's result entry. Within a batch these sort in source order. */
  readonly invocationId: string;
  readonly toolCallId: string;
  readonly toolName: string;
  /** Where the call is in its response's content. */
  readonly contentIndex: number;
}

/** The arguments that will run, once validation and `before_tool` are done with them. */
export interface FinalArguments {
  /** What the tool's schema is given, each time that the call runs. */
  readonly args: JsonObject;
  /** They are not the model's own: a slip was read, a hook changed them, or the schema did before they were approved. */
  readonly rewritten?: boolean;
  /** What its question shows, if the schema makes something else of `args`. */
  readonly parsed?: JsonObject;
  /** Stands for what the schema made of `args`, to hold a later run to. It is null if that differs each time. */
  readonly signature?: string | null;
}

/** A call's arguments as they are shown for a decision, and recorded with its result. */
export function effectiveArguments({ args, parsed }: FinalArguments): JsonObject {
  return parsed ?? args;
}

/** How far a call has come. */
export type ToolCallProgress =
  | {
      readonly status: "planned";
      /** Why it will never run: its tool was not offered, or its arguments were cut short. */
      readonly refusal?: "unknown" | "cut" | "malformed";
    }
  | (FinalArguments & {
      readonly status: "awaiting_approval";
      readonly expiresAt?: number;
      readonly approval?: ApprovalDecision;
    })
  | (FinalArguments & {
      readonly status: "effect_pending";
      readonly approval?: ApprovalDecision;
      readonly startedAt: number;
      readonly replay: "never" | "safe";
      /** Reruns since it last made progress. */
      readonly replays: number;
      /** It stopped by itself to wait, so running it again is not a replay. */
      readonly suspended?: boolean;
      /** Without it, a suspended call can run again at once. */
      readonly wait?: CallWait;
      /** `after_tool` had a handler when it started, so nothing that it stored may reach the model without one. */
      readonly guarded?: boolean;
    })
  | {
      readonly status: "outcome_ready";
      readonly result: MessageBody & { readonly message: ToolResultMessage };
      readonly terminate?: boolean;
      readonly mistake?: true;
    }
  | { readonly status: "completed"; readonly terminate?: boolean; readonly mistake?: true };

/** One call of a batch. `ToolCallState<"planned">` is one status of it. */
export type ToolCallState<S extends ToolCallProgress["status"] = ToolCallProgress["status"]> =
  ToolCallIdentity & Extract<ToolCallProgress, { status: S }>;

/** The calls of one response, in source order. */
export interface ToolBatch {
  readonly responseId: string;
  readonly sequential: boolean;
  readonly calls: readonly ToolCallState[];
}

/** A call that has no outcome yet. */
export type OpenToolCall = ToolCallState<"planned" | "awaiting_approval" | "effect_pending">;

/** What a batch can do next, if none of its tools is running. */
export interface BatchSteps {
  /** The first result that is not yet in the transcript is ready to go there. */
  readonly place: boolean;
  /** Calls that get an error result, for which no tool is needed. */
  readonly refuse: readonly OpenToolCall[];
  /** Calls that need their tool. */
  readonly run: readonly OpenToolCall[];
}

/** Whether a call has no outcome yet. */
export function isOpenCall(call: ToolCallState): call is OpenToolCall {
  return call.status !== "outcome_ready" && call.status !== "completed";
}

/** Sorts a batch's open calls by their next step. The classifier and the drive both follow it. */
export function nextBatchSteps(
  batch: ToolBatch,
  activeToolNames: readonly string[],
  now: number,
): BatchSteps {
  const refuse: OpenToolCall[] = [];
  const run: OpenToolCall[] = [];
  for (const call of batch.calls) {
    if (!isOpenCall(call)) continue;
    const isUndecided = call.status === "awaiting_approval" && !call.approval && !hasExpired(call, now);
    if (!isUndecided) (mayRun(call) && activeToolNames.includes(call.toolName) ? run : refuse).push(call);
    if (batch.sequential) break;
  }
  const head = batch.calls.find((call) => call.status !== "completed");
  return { place: !head || head.status === "outcome_ready", refuse, run };
}

/** The decision that stands on a call, an expiry that nobody has stored yet included. */
export function decisionOn(call: ToolCallState, now: number): ApprovalDecision | undefined {
  if (call.status === "outcome_ready") return call.result.approval;
  if (call.status === "planned" || call.status === "completed") return undefined;
  const expired = call.status === "awaiting_approval" && hasExpired(call, now);
  return call.approval ?? (expired ? { decision: "expired", decidedAt: call.expiresAt ?? now } : undefined);
}

function hasExpired(call: ToolCallState<"awaiting_approval">, now: number): boolean {
  return call.expiresAt !== undefined && call.expiresAt <= now;
}

function mayRun(call: OpenToolCall): boolean {
  switch (call.status) {
    case "planned":
      return call.refusal === undefined;
    case "awaiting_approval":
      return call.approval?.decision === "approved";
    case "effect_pending":
      return call.replay === "safe" && (call.suspended === true || call.replays < MAX_REPLAYS);
  }
}
