import { type Entry, entryIdTimestamp, messageText, type UsageRow } from "@keelson/session";
import type { Operation } from "../state/operation.ts";

/** Something that took time in a run. One with no `endedAt` is still going on. */
export interface Span {
  readonly kind: "request" | "tool" | "approval" | "retry" | "summary";
  readonly name: string;
  readonly startedAt: number;
  readonly endedAt?: number;
  readonly error?: string;
  /** Its process died meanwhile, so its time includes the outage. */
  readonly recovered?: boolean;
  readonly tokens?: number;
  readonly costUsd?: number;
}

const ERROR_CHARS = 300;

/** The spans that a run's entries and usage rows bear witness to. */
export function settledSpans(
  run: { readonly runId: string; readonly startedAt: number },
  entries: readonly Entry[],
  rows: readonly UsageRow[],
): Span[] {
  const spans: Span[] = [];
  let response: { readonly endedAt: number; readonly failed: boolean } | undefined;
  for (const entry of entries) {
    if (entry.type !== "message") response = undefined;
    else if (entry.message.role === "assistant") {
      const { model, usage, stopReason, errorMessage } = entry.message;
      const { startedAt = entry.timestamp, timestamp: endedAt, recovered } = entry;
      if (response?.failed) {
        spans.push({ kind: "retry", name: "backoff", startedAt: response.endedAt, endedAt: startedAt });
      }
      response = { endedAt, failed: stopReason === "error" };
      const error = stopReason === "aborted" ? "Aborted." : errorMessage?.slice(0, ERROR_CHARS);
      spans.push({
        kind: "request",
        name: model,
        startedAt,
        endedAt,
        recovered,
        error,
        ...spend([{ usage }]),
      });
    } else if (entry.message.role === "toolResult") {
      // A subagent's run has its call's id.
      const own = rows.filter((row) => row.entryId === entry.id || row.runId === entry.id);
      spans.push(...callSpans({ ...entry, message: entry.message }, response?.endedAt ?? run.startedAt, own));
    }
  }
  let summarisedAt = run.startedAt;
  for (const row of rows) {
    if (row.source !== "summary" || row.runId !== run.runId) continue;
    // A summary's start is not stored, so it counts from the run's last write before it.
    const startedAt = Math.max(summarisedAt, entries.findLast(({ seq }) => seq < row.seq)?.timestamp ?? 0);
    summarisedAt = row.timestamp;
    spans.push({ kind: "summary", name: "summary", startedAt, endedAt: summarisedAt, ...spend([row]) });
  }
  return spans;
}

type CallResult = Pick<Entry<"message">, "approval" | "startedAt" | "recovered"> & {
  readonly message: Extract<Entry<"message">["message"], { role: "toolResult" }>;
};

function callSpans(result: CallResult, askedAt: number, rows: readonly UsageRow[]): Span[] {
  const { message, approval, startedAt, recovered } = result;
  const { toolName: name, timestamp: endedAt } = message;
  const error = message.isError ? messageText(message).slice(0, ERROR_CHARS) : undefined;
  const call: Span = {
    kind: "tool",
    name,
    startedAt: startedAt ?? endedAt,
    endedAt,
    recovered,
    error,
    ...spend(rows),
  };
  if (!approval) return [call];
  const wait: Span = { kind: "approval", name, startedAt: askedAt, endedAt: approval.decidedAt };
  return approval.decision === "approved" ? [wait, call] : [{ ...wait, error }];
}

/** The spans of what an open operation has not placed yet. `tipAt` is when it last placed an entry. */
export function openSpans({ state }: Operation, tipAt: number): Span[] {
  if ("notBefore" in state) return [{ kind: "retry", name: "backoff", startedAt: tipAt }];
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
    if (call.status === "outcome_ready") return callSpans(call.result, tipAt, []);
    if (call.status === "planned" || call.status === "completed") return [];
    const name = call.toolName;
    const wait: Span = { kind: "approval", name, startedAt: tipAt, endedAt: call.approval?.decidedAt };
    if (call.status === "awaiting_approval") return [wait];
    return [...(call.approval ? [wait] : []), { kind: "tool", name, startedAt: call.startedAt }];
  });
}

function spend(rows: readonly Pick<UsageRow, "usage">[]): Pick<Span, "tokens" | "costUsd"> {
  if (rows.length === 0) return {};
  return {
    tokens: rows.reduce((sum, { usage }) => sum + usage.totalTokens, 0),
    costUsd: rows.reduce((sum, { usage }) => sum + usage.cost.total, 0),
  };
}
