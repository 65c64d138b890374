import {
  type ApprovalDecision,
  type Entry,
  entryIdTimestamp,
  messageText,
  type UsageRow,
} from "@keelson/session";
import type { Operation } from "../state/operation.ts";
import { hasWaited } from "../state/tool-batch.ts";
import { detached } from "./pages.ts";
import { previewOf } from "./tree.ts";

/** Something that took time in a run. One with no `endedAt` is still going on. */
export interface Span {
  readonly kind: "request" | "tool" | "approval" | "retry" | "summary";
  readonly name: string;
  readonly startedAt: number;
  readonly endedAt?: number;
  readonly error?: string;
  /** Its process died meanwhile, so its time includes the outage. */
  readonly recovered?: boolean;
  /** A call whose time includes a wait: for a time, a signal, a subagent or an external result. */
  readonly waiting?: true;
  readonly tokens?: number;
  readonly costUsd?: number;
}

const ERROR_CHARS = 300;
/** What a commit and a few hooks may take. */
const AT_ONCE_MS = 250;

/** A usage row, without what an application may have added to it. */
export type Charge = Omit<UsageRow, "details">;

/** What a timeline needs of an entry. It is small, so all of a run's can be held. */
export type Step = Pick<Entry, "id" | "seq" | "timestamp"> &
  (
    | { readonly kind: "prompt"; readonly preview: string }
    | { readonly kind: "response"; readonly span: Span; readonly failed: boolean }
    | { readonly kind: "result"; readonly call: SettledCall }
    | { readonly kind: "other" }
  );

interface SettledCall {
  readonly span: Span;
  readonly approval: Pick<ApprovalDecision, "decision" | "decidedAt"> | undefined;
}

/** An entry as a step. */
export function toStep(entry: Entry): Step {
  const { id, seq, timestamp } = entry;
  const place = { id, seq, timestamp };
  if (entry.type !== "message") return { ...place, kind: "other" };
  const { message, startedAt = timestamp, recovered } = entry;
  if (message.role === "user") return { ...place, kind: "prompt", preview: detached(previewOf(entry)) };
  if (message.role === "toolResult")
    return { ...place, kind: "result", call: settledCall({ ...entry, message }) };
  const { model: name, usage, stopReason, errorMessage } = message;
  const error = stopReason === "aborted" ? "Aborted." : errorMessage && brief(errorMessage);
  const span: Span = {
    kind: "request",
    name,
    startedAt,
    endedAt: timestamp,
    recovered,
    error,
    ...spend([{ usage }]),
  };
  return { ...place, kind: "response", span, failed: stopReason === "error" };
}

/** The spans that a run's steps and usage rows bear witness to. */
export function settledSpans(
  run: { readonly runId: string; readonly startedAt: number },
  steps: readonly Step[],
  rows: readonly Charge[],
): Span[] {
  const rowsByCall = new Map<string | undefined, Charge[]>();
  for (const row of rows) {
    // A subagent's run has its call's id.
    for (const id of new Set([row.entryId, row.runId]))
      if (!rowsByCall.get(id)?.push(row)) rowsByCall.set(id, [row]);
  }
  const spans: Span[] = [];
  let response: Extract<Step, { kind: "response" }> | undefined;
  for (const step of steps) {
    if (step.kind === "other") response = undefined;
    else if (step.kind === "response") {
      if (response?.failed && !isFallback(response, step.span)) {
        spans.push({
          kind: "retry",
          name: "backoff",
          startedAt: response.timestamp,
          endedAt: step.span.startedAt,
        });
      }
      response = step;
      spans.push(step.span);
    } else if (step.kind === "result") {
      spans.push(
        ...callSpans(step.call, response?.timestamp ?? run.startedAt, rowsByCall.get(step.id) ?? []),
      );
    }
  }
  let summarisedAt = run.startedAt;
  for (const row of rows) {
    if (row.source !== "summary" || row.runId !== run.runId) continue;
    // A summary's start is not stored, so it counts from the run's last write before it.
    const startedAt = Math.max(summarisedAt, steps.findLast(({ seq }) => seq < row.seq)?.timestamp ?? 0);
    summarisedAt = row.timestamp;
    const name = row.model ? `summary by ${row.model.modelId}` : "summary";
    spans.push({ kind: "summary", name, startedAt, endedAt: summarisedAt, ...spend([row]) });
  }
  return spans;
}

/** Whether a request followed a failed one with no wait, and to another model. */
function isFallback(failed: Extract<Step, { kind: "response" }>, next: Span): boolean {
  return next.name !== failed.span.name && next.startedAt - failed.timestamp < AT_ONCE_MS;
}

type CallResult = Pick<Entry<"message">, "approval" | "external" | "startedAt" | "waited" | "recovered"> & {
  readonly message: Extract<Entry<"message">["message"], { role: "toolResult" }>;
};

function settledCall({ message, approval, external, startedAt, waited, recovered }: CallResult): SettledCall {
  const { toolName: name, timestamp: endedAt } = message;
  const error = message.isError ? brief(messageText(message)) : undefined;
  return {
    span: {
      kind: "tool",
      name,
      startedAt: startedAt ?? endedAt,
      endedAt,
      recovered,
      error,
      waiting: external ? true : waited,
    },
    approval: approval && { decision: approval.decision, decidedAt: approval.decidedAt },
  };
}

function callSpans({ span, approval }: SettledCall, askedAt: number, rows: readonly Charge[]): Span[] {
  const call = { ...span, ...spend(rows) };
  if (!approval) return [call];
  const wait: Span = { kind: "approval", name: span.name, startedAt: askedAt, endedAt: approval.decidedAt };
  return approval.decision === "approved" ? [wait, call] : [{ ...wait, error: span.error }];
}

function brief(error: string): string {
  return detached(error.slice(0, ERROR_CHARS));
}

/** The spans of what an open operation has not placed yet. `tipAt` is when it last placed an entry. */
export function openSpans({ state }: Operation, tipAt: number): Span[] {
  if ("notBefore" in state)
    return [{ kind: "retry", name: state.quota ? "quota" : "backoff", startedAt: tipAt }];
  if (state.at === "summary.effect_pending") return [{ kind: "summary", name: "summary", startedAt: tipAt }];
  if ("request" in state) {
    return [
      {
        kind: "request",
        name: state.request.model.modelId,
        startedAt: entryIdTimestamp(state.request.responseId),
      },
    ];
  }
  if (state.at !== "tools") return [];
  return state.batch.calls.flatMap((call): Span[] => {
    if (call.status === "outcome_ready") return callSpans(settledCall(call.result), tipAt, []);
    if (call.status === "planned" || call.status === "completed") return [];
    const name = call.toolName;
    const wait: Span = { kind: "approval", name, startedAt: tipAt, endedAt: call.approval?.decidedAt };
    if (call.status === "awaiting_approval") return [wait];
    const waiting = call.status === "awaiting_result" || hasWaited(call);
    return [...(call.approval ? [wait] : []), { kind: "tool", name, startedAt: call.startedAt, waiting }];
  });
}

function spend(rows: readonly Pick<UsageRow, "usage">[]): Pick<Span, "tokens" | "costUsd"> {
  if (rows.length === 0) return {};
  return {
    tokens: rows.reduce((sum, { usage }) => sum + usage.totalTokens, 0),
    costUsd: rows.reduce((sum, { usage }) => sum + usage.cost.total, 0),
  };
}
