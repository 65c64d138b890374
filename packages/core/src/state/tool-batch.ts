import type {
  ApprovalDecision,
  InputContent,
  JsonObject,
  JsonValue,
  MessageBody,
  ToolResultMessage,
  Usage,
} from "@keelson/session";
import type { NamedWait } from "./signal.ts";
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
  /** Its content is the JSON text of a value. */
  readonly json?: true;
  readonly usage?: Usage;
  readonly terminate?: boolean;
  /** What led to the error that its tool threw. */
  readonly causes?: readonly string[];
  /** The call was refused for how the model wrote it, and not by a person or a hook. */
  readonly mistake?: true;
}

/** A result from outside: as `after_tool` left it, or as it was given if that has yet to see it. */
export type ExternalResult = { readonly checked: ToolOutcome } | { readonly given: JsonValue };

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
  /** They are not the model's own: a slip was read, a hook or an approver changed them, or the schema did before they were approved. */
  readonly rewritten?: boolean;
  /** The model's arguments with an approver's changes, if there are any. The model is shown these as its call's. */
  readonly edited?: JsonObject;
  /** What its question shows, if the schema makes something else of `args`. */
  readonly parsed?: JsonObject;
  /** Stands for what the schema made of `args`, to hold a later run to. It is null if that differs each time. */
  readonly signature?: string | null;
  /** For its result's entry. Unlike `signature`, it counts the defaults that were filled in as a change. */
  readonly parsedHash?: string;
}

/** A call's arguments as they are shown for a decision, and recorded with its result. */
export function effectiveArguments({ args, parsed }: FinalArguments): JsonObject {
  return parsed ?? args;
}

/** A call's arguments, without the rest of its state. */
export function finalArguments({
  args,
  rewritten,
  edited,
  parsed,
  signature,
  parsedHash,
}: FinalArguments): FinalArguments {
  return { args, rewritten, edited, parsed, signature, parsedHash };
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
      /** What was asked about, if the decision edits it. */
      readonly unedited?: FinalArguments;
      readonly editError?: string;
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
      /** Without it or `waits`, a suspended call can run again at once. */
      readonly wait?: CallWait;
      /** The sleeps and signals that its tool awaits, oldest first. They keep their places while it runs. */
      readonly waits?: readonly NamedWait[];
      /** A message may end those, or has. */
      readonly interruptible?: true;
      readonly interrupted?: true;
      /** `after_tool` had a handler when it started, so nothing that it stored may reach the model without one. */
      readonly guarded?: boolean;
    })
  | (FinalArguments & {
      /** Its tool is external. */
      readonly status: "awaiting_result";
      readonly approval?: ApprovalDecision;
      readonly startedAt: number;
      readonly expiresAt?: number;
      /** The person who is chatting may answer it. */
      readonly client?: true;
      /** A message may end its wait. */
      readonly interruptible?: true;
      /** The agent's code checked results when it started, so its result may not reach the model without that code. */
      readonly guarded?: boolean;
      /** The result of one that is resolved is stored apart. */
      readonly ended?: "resolved" | "interrupted";
      readonly by?: string;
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
export type OpenToolCall = Exclude<ToolCallState, { status: "outcome_ready" | "completed" }>;

/** What a batch can do next, if none of its tools is running. */
export interface BatchSteps {
  /** The first result that is not yet in the transcript is ready to go there. */
  readonly place: boolean;
  /** Calls that end without their tool, nearly always with an error. */
  readonly refuse: readonly OpenToolCall[];
  /** Calls that need their tool. */
  readonly run: readonly OpenToolCall[];
}

/** A call that asks again keeps all of its id but this many characters, so a batch's ids still sort in source order. */
const RENEWED_CHARS = 8;

/** The id of a call's next question. */
export function renewedId(invocationId: string, freshId: string): string {
  return invocationId.slice(0, -RENEWED_CHARS) + freshId.slice(-RENEWED_CHARS);
}

/** Whether two ids are those of questions of one call. */
export function isSameCall(invocationId: string, otherId: string): boolean {
  return invocationId.slice(0, -RENEWED_CHARS) === otherId.slice(0, -RENEWED_CHARS);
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
    if (!awaitsAnswer(call, now))
      (mayRun(call) && activeToolNames.includes(call.toolName) ? run : refuse).push(call);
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

/** What has ended an external call's wait, a timeout that nobody has stored included. */
export function externalEnd(
  call: ToolCallState<"awaiting_result">,
  now: number,
): "resolved" | "interrupted" | "expired" | undefined {
  return call.ended ?? (hasExpired(call, now) ? "expired" : undefined);
}

/** Whether a call still waits for a decision, or for its result from outside. */
function awaitsAnswer(call: OpenToolCall, now: number): boolean {
  if (call.status === "awaiting_result") return !externalEnd(call, now);
  return call.status === "awaiting_approval" && !call.approval && !hasExpired(call, now);
}

function hasExpired(call: { readonly expiresAt?: number }, now: number): boolean {
  return call.expiresAt !== undefined && call.expiresAt <= now;
}

function mayRun(call: OpenToolCall): boolean {
  switch (call.status) {
    case "planned":
      return call.refusal === undefined;
    case "awaiting_approval":
      return call.approval?.decision === "approved";
    case "awaiting_result":
      return call.ended === "resolved";
    case "effect_pending":
      return (
        call.replay === "safe" && !call.interrupted && (call.suspended === true || call.replays < MAX_REPLAYS)
      );
  }
}
