// What a timeline keeps of a run. Each part is small, so that all of a long run's can be held.
import {
  type ApprovalDecision,
  type Entry,
  type MessageBody,
  messageText,
  type ToolResultMessage,
  type UsageRow,
} from "@keelson/session";
import { previewOf } from "../preview.ts";
import { briefError, type Mark, spendOf } from "../state/marks.ts";
import type { Operation } from "../state/operation.ts";
import { isUnknownOutcome } from "../transitions/call-outcomes.ts";
import { detached } from "./pages.ts";
import type { Span } from "./span.ts";
import type { Subagent } from "./subagents.ts";

/** A usage row, without what an application may have added to it. */
export type Charge = Omit<UsageRow, "details">;

/** A mark, with its place among the session's writes. */
export type PlacedMark = Mark & { readonly seq: number };

/** A span, with the place of its request among the session's writes. A call's is that of the response that made it. */
export type PlacedSpan = Span & { readonly seq: number };

/** What a run has written itself. Each list is oldest first. */
export interface RunHistory {
  readonly runId: string;
  readonly startedAt: number;
  readonly endedAt?: number;
  readonly open?: Operation;
  readonly steps: readonly Step[];
  readonly calls: readonly Call[];
  readonly marks: readonly PlacedMark[];
}

/** All that the store has of a run. */
export interface RunRecord extends RunHistory {
  /** Those of other runs are among them. */
  readonly rows: readonly Charge[];
  readonly subagents: readonly Subagent[];
}

/** Orders what a session has written. */
export function bySeq(a: { readonly seq: number }, b: { readonly seq: number }): number {
  return a.seq - b.seq;
}

/** An entry of a run. */
export type Step = Pick<Entry, "seq"> & { readonly at: number } & (
    | { readonly kind: "prompt"; readonly preview: string }
    | {
        readonly kind: "response";
        readonly span: Span;
        readonly isFailed: boolean;
        readonly isDeferred: boolean;
      }
    | { readonly kind: "result"; readonly call: Call }
    | { readonly kind: "other" }
  );

/** A tool call, with or without its result. */
export interface Call extends Pick<Span, "name" | "endedAt" | "error" | "by" | "unknownOutcome"> {
  readonly invocationId: string;
  /** Absent if its tool has not started. */
  readonly startedAt?: number;
  readonly approval?: Pick<ApprovalDecision, "decision" | "decidedAt" | "by">;
  readonly isAwaitingApproval?: boolean;
  readonly isExternal?: boolean;
  readonly recovered?: true;
}

/** Finds the response that made a call. For a call with no result among the steps, that is the last. */
export function makerOfCalls(steps: readonly Step[]): (invocationId: string | undefined) => Step | undefined {
  const makers = new Map<string | undefined, Step | undefined>();
  let response: Step | undefined;
  for (const step of steps) {
    if (step.kind === "response") response = step;
    if (step.kind === "result") makers.set(step.call.invocationId, response);
  }
  return (invocationId) => makers.get(invocationId) ?? response;
}

/** An entry as a step. */
export function toStep(entry: Entry): Step {
  const place = { seq: entry.seq, at: entry.timestamp };
  if (entry.type !== "message") return { ...place, kind: "other" };
  const { id, message, timestamp, startedAt = timestamp, recovered } = entry;
  if (message.role === "user") return { ...place, kind: "prompt", preview: detached(previewOf(entry)) };
  if (message.role === "toolResult") return { ...place, kind: "result", call: endedCall(id, entry, message) };
  const { provider, model: name, usage, stopReason, errorMessage } = message;
  const error = stopReason === "aborted" ? "Aborted." : errorMessage && briefError(errorMessage);
  const request = { kind: "request", name, provider, startedAt, endedAt: timestamp } as const;
  return {
    ...place,
    kind: "response",
    span: { ...request, recovered, error, ...spendOf(usage) },
    isFailed: stopReason === "error",
    isDeferred: stopReason === "deferred",
  };
}

/** The calls of an open operation whose results are not entries yet. */
export function unplacedCalls({ state }: Operation): Call[] {
  if (state.at !== "tools") return [];
  return state.batch.calls.flatMap((call): Call | [] => {
    if (call.status === "planned" || call.status === "completed") return [];
    if (call.status === "outcome_ready")
      return endedCall(call.invocationId, call.result, call.result.message);
    return {
      invocationId: call.invocationId,
      name: call.toolName,
      startedAt: "startedAt" in call ? call.startedAt : undefined,
      approval: decisionOf(call),
      isAwaitingApproval: call.status === "awaiting_approval",
      isExternal: call.status === "awaiting_result",
      by: call.status === "awaiting_result" ? call.by : undefined,
    };
  });
}

function endedCall(invocationId: string, result: MessageBody, message: ToolResultMessage): Call {
  const error = message.isError
    ? briefError([messageText(message), ...(result.causes ?? [])].join(": "))
    : undefined;
  return {
    invocationId,
    name: message.toolName,
    startedAt: result.startedAt,
    endedAt: message.timestamp,
    error,
    unknownOutcome: isUnknownOutcome(message) || undefined,
    approval: decisionOf(result),
    isExternal: result.external !== undefined,
    by: result.external?.by,
    recovered: result.recovered,
  };
}

/** Without its edited arguments, which can be large. */
function decisionOf({ approval }: Pick<MessageBody, "approval">): Call["approval"] {
  return approval && { decision: approval.decision, decidedAt: approval.decidedAt, by: approval.by };
}
