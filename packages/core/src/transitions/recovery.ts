// A request that the provider refuses begins a recovery: more requests from the same `ready` state, which
// `refusals/search.ts` chooses. This file records what each has shown, and `recovery-end.ts` acts on a search that is over.
//
// Why it is safe: each of those requests has an intent and an outcome as any other has, and only a clear yes or no is
// recorded. So an outage, a crash or an abort is dealt with as always, and the same question is then put again. Nothing is
// stored on the branch meanwhile. A change is kept only in the entry of a response that was given with it, or of a failure
// that it explains. The search is finite, and a turn compacts only a few times.
//
// A server error is a no only if it comes both before and after a tiny request that is answered. Otherwise a provider that
// went down in the middle of a search would seem to refuse everything.
import type { AssistantMessage, CompactionBody, HistoryChange, ModelIdentity } from "@keelson/session";
import { isFailedResponse } from "../context/entry-messages.ts";
import { ProviderContext } from "../context/provider-context.ts";
import { type FailedAttempt, type Model, modelName } from "../models.ts";
import { changesIn, describeChanges, shifted } from "../refusals/changes.ts";
import { type Conclusion, nextMove } from "../refusals/search.ts";
import { type Refused, type Trial, whole } from "../refusals/trials.ts";
import type { Recovery } from "../state/operation.ts";
import type { Draft } from "./draft.ts";
import { MAX_FAILURES_ALONE, setbacksOf } from "./retry.ts";

interface Outcome {
  readonly message: AssistantMessage;
  readonly failure?: FailedAttempt;
}

/** The next request to a model, or the end of its recovery. It is undefined if the request is an ordinary one. */
export function nextTrial(
  draft: Draft,
  model: Model,
  changes: readonly HistoryChange[],
  refused: () => Refused,
): Trial | Conclusion | undefined {
  const { recovery } = draft.operation.state.turn;
  if (recovery?.model === modelName(model)) return nextMove(refused(), recovery);
  return changes.length > 0 ? whole(refused(), []) : undefined;
}

/** Within the intent of a request: records what it asks. A request to another model ends the recovery. */
export function noteTrial(draft: Draft, model: ModelIdentity, trial: Trial | undefined): void {
  const { recovery } = draft.operation.state.turn;
  if (!trial || recovery?.model !== modelName(model)) endRecovery(draft);
  else setRecovery(draft, { ...recovery, asked: trial.kind === "whole" ? trial.changes : "probe" });
}

/** Whether the request in flight is one whose answer is thrown away. */
export function isProbing(draft: Draft): boolean {
  return draft.operation.state.turn.recovery?.asked === "probe";
}

/**
 * Records what the outcome of a request shows, and says whether the next is to be made at once.
 * @param cause Why a recovery would begin with this failure, if one would.
 */
export function advanceRecovery(
  draft: Draft,
  model: ModelIdentity,
  outcome: Outcome,
  cause: Recovery["cause"] | undefined,
): boolean {
  const next = recoveryAfter(draft, model, outcome, cause);
  if (next) setRecovery(draft, next);
  return next !== undefined;
}

/** Gives undefined if the outcome is to be dealt with as any other is. */
function recoveryAfter(
  draft: Draft,
  model: ModelIdentity,
  outcome: Outcome,
  cause: Recovery["cause"] | undefined,
): Recovery | undefined {
  const { recovery } = draft.operation.state.turn;
  const shown = reading(draft, outcome);
  const status = outcome.failure?.status;
  const doubted = { status, doubt: "control" } as const;
  if (!recovery) {
    const error = outcome.message.errorMessage || "The request failed.";
    const begun = { model: modelName(model), error, status, taken: [] };
    if (shown === "suspect") return { ...begun, cause: "errors", ...doubted };
    return cause && (cause === "filter" || shown === "refused") ? { ...begun, cause } : undefined;
  }
  if (recovery.doubt === "control") return shown === "taken" ? { ...recovery, doubt: "again" } : undefined;
  if (shown === "suspect" && recovery.doubt !== "again") return { ...recovery, ...doubted };
  // A whole request that is taken has the answer that the search was for.
  if (shown === "nothing" || (shown === "taken" && !isProbing(draft))) return undefined;
  return { ...recovery, taken: [...recovery.taken, shown === "taken"], doubt: undefined };
}

/** What an outcome shows of its request. */
function reading(draft: Draft, { message, failure }: Outcome): "taken" | "refused" | "suspect" | "nothing" {
  const { state } = draft.operation;
  // To a turn a filter's verdict is final, so there it shows that the form of the request has passed.
  if (failure?.filtered)
    return state.turn.recovery?.cause === "filter" || "task" in state ? "refused" : "taken";
  if (hasOutput(message)) return "taken";
  if (!failure) return isFailedResponse(message) ? "nothing" : "taken";
  if (isSuspect(draft, failure)) return "suspect";
  return failure.refused || failure.overflow ? "refused" : "nothing";
}

/** Whether the model began to answer, which shows that the provider took the request. */
export function hasOutput({ content, usage }: AssistantMessage): boolean {
  return content.length > 0 || usage.output > 0;
}

/** The attempt that the next request is. A tiny one that follows a server error fails in that request's place. */
export function attemptAfter(draft: Draft, attempt: number): number {
  return draft.operation.state.turn.recovery?.doubt === "control" ? attempt : 1;
}

/** Gives the changes that the response in hand was asked with, and tells the application of them. */
export function keepChanges(
  draft: Draft,
  model: ModelIdentity,
  changes: Recovery["asked"] = draft.operation.state.turn.recovery?.asked,
): readonly HistoryChange[] | undefined {
  if (changes === "probe" || !changes?.length) return undefined;
  draft.emit({ type: "history_adapted", model, changes, description: describeChanges(changes) });
  return changes;
}

/** The changes that a compaction has to carry, since the entries that hold them leave the transcript. */
export function carriedChanges(draft: Draft, compaction: CompactionBody): HistoryChange[] | undefined {
  const changes = draft.transcript().flatMap(changesIn);
  const model = changes.length > 0 && draft.plan.around.findModel(draft.operation.state.capture.model);
  if (!model) return undefined;
  const after = new ProviderContext(model);
  after.addEntry({ ...compaction, id: "", parentId: null, timestamp: 0, seq: 0 });
  const kept = shifted(changes, draft.contextFor(model).capture()().length - after.capture()().length);
  return kept.length > 0 ? kept : undefined;
}

/** For a request that is not the one that was refused. */
export function endRecovery(draft: Draft): void {
  if (draft.operation.state.turn.recovery) setRecovery(draft, undefined);
}

function setRecovery(draft: Draft, recovery: Recovery | undefined): void {
  draft.amend({ turn: { ...draft.operation.state.turn, recovery } });
}

/** Whether a server error may be the fault of the request. A chat template that throws gives a 500. */
function isSuspect(draft: Draft, { status = 0, alone, outage }: FailedAttempt): boolean {
  const state = draft.at<"assistant.effect_pending" | "summary.effect_pending">();
  if (status < 500) return false;
  if (status === state.turn.recovery?.status) return true;
  if (alone && (setbacksOf(state)?.alone ?? 0) + 1 >= MAX_FAILURES_ALONE) return true;
  // An explicit `maxAttempts` is all that one run gets, so there it takes a second run.
  const isPatient = outage || draft.state.lastResult?.error?.code === "retries_exhausted";
  return status === 500 && isPatient && state.attempt >= state.capture.retry.maxAttempts;
}
