// A summary serves a compaction or a navigation. History and the tip stay as they are until it is whole.

import { type Entry, entryLabel, messageText, write } from "@keelson/session";
import type { SummarySource } from "../context/compaction.ts";
import { remindOf } from "../context/reports.ts";
import type { FailedAttempt, ModelFailure, ModelResponse } from "../models.ts";
import { classifyResponse } from "../response.ts";
import type { NavigationTarget, SummaryTask } from "../state/operation.ts";
import type { Draft } from "./draft.ts";
import { type Ending, endOperation, failure } from "./end.ts";
import { canPutOffSummary, forgetTried, isDown, passOver } from "./fallback.ts";
import { leadToTip } from "./inbox.ts";
import { markRequest } from "./marks.ts";
import { advanceRecovery, attemptAfter, carriedChanges, endRecovery, isProbing } from "./recovery.ts";
import { orphaned, scheduleRetry } from "./retry.ts";
import { recapture } from "./settings.ts";
import { charge, limitFailure } from "./spend.ts";

/** Smaller parts than this would take endless requests, and say nothing. */
const MAX_HALVINGS = 4;

/** What a hook can say of a summary that is about to be made. The first handler to say either decides. */
export interface SummaryDecision {
  readonly decline?: boolean;
  /** Used as it is, with no request to the model. */
  readonly summary?: string;
}

/** What a finished summary is stored with. */
export interface SummaryMaterial {
  readonly source: SummarySource;
  /** For a navigation: the transcript of its target, unless that is the tip. */
  readonly branch?: Entry[];
}

/** `summary.deciding`: a hook has declined or supplied the summary, or else the model is to be asked. */
export function decideSummary(draft: Draft, decision: SummaryDecision, material: SummaryMaterial): void {
  const { messages, previousSummary } = material.source;
  // With no messages to cover, such as when only images have to go, the earlier summary stands.
  const summary = decision.summary ?? (messages.length === 0 ? previousSummary : undefined);
  if (decision.decline) {
    dropSummary(draft, "declined");
  } else if (summary !== undefined) {
    applySummary(draft, summary, material);
  } else {
    recapture(draft);
    forgetTried(draft);
    endRecovery(draft);
    draft.enter({ at: "summary.ready", task: taskOf(draft), attempt: 1 });
  }
}

/**
 * The outcome of a request for a summary.
 * @param stopsAt How many characters of the record the request covered, unless that was all of it.
 */
export function settleSummary(
  draft: Draft,
  response: ModelResponse,
  stopsAt: number | undefined,
  material: SummaryMaterial,
): void {
  const { task, attempt } = draft.at<"summary.effect_pending">();
  const model = { provider: response.message.provider, modelId: response.message.model };
  charge(draft, { source: "summary", model, usage: response.message.usage });
  const problem = summaryProblem(response);
  const summary = messageText(response.message).trim();
  const { refused, filtered, overflow } = response.failure ?? {};
  const isRefusal = refused || filtered || (overflow && task.halvings === MAX_HALVINGS);
  const probing = isProbing(draft);
  markRequest(draft, probing ? "probe" : "summary", { message: response.message, error: problem?.error });
  const asksAgain = advanceRecovery(draft, model, response, isRefusal ? "refusal" : undefined);
  if (attempt > 1) draft.emit({ type: "retry_end", attempt, success: !problem && !draft.cancelled });
  const limit = (problem || probing || stopsAt !== undefined) && limitFailure(draft);
  if (!problem && !probing) {
    forgetTried(draft);
    endRecovery(draft);
  }
  if (draft.cancelled) dropSummary(draft, "aborted");
  else if (limit) stopSummary(draft, limit);
  else if (asksAgain) draft.enter({ at: "summary.ready", task, attempt: attemptAfter(draft, attempt) });
  else if (problem) failSummary(draft, problem.error, { ...problem.failure, model });
  else if (stopsAt === undefined) applySummary(draft, summary, material);
  else
    draft.enter({ at: "summary.ready", task: { ...task, partial: { chars: stopsAt, summary } }, attempt: 1 });
}

/** An orphaned request for a summary is a failed attempt. */
export function recoverSummary(draft: Draft): void {
  const error = "The process stopped before the summary ended.";
  markRequest(draft, "summary", { error, recovered: true });
  failSummary(draft, error, orphaned(draft));
}

/** Gives a summary up. A run goes on without it if it can. */
export function dropSummary(draft: Draft, outcome: "declined" | "aborted" | "failed", error = ""): void {
  const { goal } = taskOf(draft);
  const reason = goal.kind === "compaction" ? goal.reason : "manual";
  if (outcome === "aborted" || reason === "manual") {
    stopSummary(draft, outcome === "failed" ? failure("summary_failed", error) : { kind: outcome });
    return;
  }
  draft.emit({ type: "compaction_end", reason, outcome });
  if (reason === "threshold") {
    // The request may still fit.
    draft.enter({ at: "checkpoint", next: "assistant" });
  } else {
    const why = outcome === "declined" ? "was declined" : `failed (${error})`;
    const message = `The request does not fit the model, and compaction ${why}. Compact, or use a model with a larger window.`;
    endOperation(draft, failure("context_overflow", message));
  }
}

/** Gives a summary up together with its operation. */
export function stopSummary(draft: Draft, ending: Ending): void {
  const { goal } = taskOf(draft);
  if (goal.kind === "compaction" && goal.reason !== "manual")
    draft.emit({ type: "compaction_end", reason: goal.reason, outcome: ending.kind });
  endOperation(draft, ending);
}

/**
 * One commit moves the tip, puts the summary under it, sets the label and ends the operation.
 * @param branch The transcript of the target, unless that is the tip.
 */
export function commitNavigation(
  draft: Draft,
  { label, forEntryId }: NavigationTarget,
  branch: Entry[] | undefined,
  summary?: string,
): void {
  const { tipId: fromId, inbox } = draft.state;
  // Or taking an edit back would still hide the history after its entry.
  if (forEntryId !== undefined && !inbox.some(({ entryId }) => entryId === forEntryId)) {
    endOperation(draft, { kind: "declined" });
    return;
  }
  if (branch) draft.moveTip(branch);
  if (forEntryId !== undefined) leadToTip(draft, forEntryId);
  if (summary) draft.place({ type: "branch_summary", summary, fromId });
  if (label && draft.state.tipId !== null) draft.write(write.set(entryLabel(draft.state.tipId), label));
  endOperation(draft, { kind: "completed" });
}

function applySummary(draft: Draft, summary: string, { source, branch }: SummaryMaterial): void {
  const { goal } = taskOf(draft);
  if (goal.kind === "navigation") {
    commitNavigation(draft, goal, branch, summary);
    return;
  }
  const { retainedTail } = source;
  const body = {
    type: "compaction",
    summary: remindOf(draft.state.background, summary),
    retainedTail,
    tokensBefore: goal.tokensBefore,
  } as const;
  draft.place({ ...body, adapted: carriedChanges(draft, body) });
  if (goal.reason === "manual") {
    endOperation(draft, { kind: "completed" });
  } else {
    draft.emit({ type: "compaction_end", reason: goal.reason, outcome: "completed" });
    draft.enter({ at: "checkpoint", next: "assistant" });
  }
}

/** The attempt at a summary has failed, or was held back during an outage. */
export function failSummary(draft: Draft, error: string, failure: FailedAttempt): void {
  const { task, attempt } = draft.at<"summary.ready" | "summary.effect_pending">();
  const round = passOver(draft, error, failure);
  if (!round) {
    draft.enter({ at: "summary.ready", task, attempt });
    return;
  }
  if (failure.model && isDown(round.failure) && canPutOffSummary(draft)) {
    dropSummary(draft, "failed");
    return;
  }
  const next = scheduleRetry(draft, round.error, round.failure);
  const halvings = failure.overflow ? Math.min((task.halvings ?? 0) + 1, MAX_HALVINGS) : task.halvings;
  // A search's answers were about another text.
  if (halvings !== task.halvings) {
    forgetTried(draft);
    endRecovery(draft);
  }
  if ("code" in next) dropSummary(draft, "failed", next.message);
  else draft.enter({ at: "summary.retry_wait", task: { ...task, halvings }, ...next });
}

function summaryProblem(
  response: ModelResponse,
): { readonly error: string; readonly failure: ModelFailure } | undefined {
  const verdict = classifyResponse(response, { cancelled: false, canPoll: false });
  if (verdict.kind === "error") return verdict;
  if (verdict.kind === "overflow")
    return { error: verdict.error, failure: { retryable: true, overflow: true } };
  // Either of these would replace history with less than it held.
  if (response.message.stopReason === "length")
    return { error: "The summary was cut off.", failure: { retryable: true, overflow: true } };
  return messageText(response.message).trim()
    ? undefined
    : { error: "The summary was blank.", failure: { retryable: true } };
}

function taskOf(draft: Draft): SummaryTask {
  return draft.at<"summary.deciding">().task;
}
