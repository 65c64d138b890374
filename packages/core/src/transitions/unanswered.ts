// What follows a turn's request that has brought no answer to keep: another request, a wait, or the end of the run.

import type { AssistantMessage } from "@keelson/session";
import { withheldRoom } from "../context/output-limit.ts";
import { type FailedAttempt, type Model, type ModelResponse, modelIdentity, modelName } from "../models.ts";
import type { Verdict } from "../response.ts";
import type { Draft } from "./draft.ts";
import { type Ending, endOperation, failure } from "./end.ts";
import { passOver } from "./fallback.ts";
import { markRequest } from "./marks.ts";
import { attemptAfter, isProbing } from "./recovery.ts";
import type { Asked } from "./refused-turn.ts";
import { scheduleRetry } from "./retry.ts";
import { charge, limitFailure } from "./spend.ts";

/** The turn's request has failed, or was held back during an outage: the run falls back, waits, or ends. */
export function failRequest(draft: Draft, error: string, failed: FailedAttempt): void {
  const { state } = draft.operation;
  // A poll that would find the same again has no attempts.
  const attempt = "attempt" in state ? state.attempt : undefined;
  const round = attempt ? passOver(draft, error, failed) : { error, failure: failed };
  const limit = (!round || round.failure.retryable) && limitFailure(draft);
  if (limit) {
    endOperation(draft, limit);
  } else if (!attempt) {
    endOperation(draft, failure(failed.retryable ? "retries_exhausted" : "provider_error", error));
  } else if (!round) {
    draft.enter({ at: "assistant.ready", attempt });
  } else {
    const next = scheduleRetry(draft, round.error, round.failure);
    if ("code" in next) endOperation(draft, failure(next.code, next.message));
    else draft.enter({ at: "assistant.retry_wait", ...next });
  }
}

/** `assistant.ready`: a fallback that could repeat a call, for want of room to be told of it, is not asked. */
export function passSmallFallback(draft: Draft, model: Model): void {
  const error = "Its window cannot hold a list of the calls that this run has made. Use a larger fallback.";
  failRequest(draft, error, { retryable: false, refused: true, model: modelIdentity(model) });
}

/** How a run ends whose request cannot be made to fit. */
export function overflowFailure(error: string): Ending {
  const next = "Shorten the system prompt, offer fewer tools, compact, or use a model with a larger window.";
  return failure("context_overflow", `The request does not fit the model (${error}). ${next}`);
}

/** An answer that ended only because its input was overestimated fails, once in a turn, and is asked for again. */
export function failIfCutShort(
  draft: Draft,
  { message }: ModelResponse,
  asked: Asked | undefined,
): (ModelResponse & { readonly failure: FailedAttempt }) | undefined {
  const { turn } = draft.operation.state;
  if (!asked?.cutTo || turn.room || isProbing(draft)) return undefined;
  const tokens = withheldRoom(message, asked.model, asked.cutTo);
  if (!tokens) return undefined;
  draft.amend({ turn: { ...turn, room: { model: modelName(asked.model), tokens } } });
  const errorMessage = `The answer reached an output limit of ${asked.cutTo} tokens, and the window has room for ${tokens}.`;
  return {
    message: { ...message, stopReason: "error", errorMessage },
    failure: { retryable: true, excused: true },
  };
}

/**
 * A request that was refused, or was only a probe, leaves no entry.
 * @param verdict Left out if the request has answered its question, so that the next is made at once.
 */
export function settleTrial(
  draft: Draft,
  message: AssistantMessage,
  verdict: Verdict | undefined,
  { probing, isOrphan }: { readonly probing: boolean; readonly isOrphan: boolean },
): void {
  const state = draft.at<"assistant.effect_pending" | "deferred.effect_pending">();
  const { usageId, model } = state.request;
  const attempt = "attempt" in state ? state.attempt : 1;
  charge(draft, { id: usageId, source: "assistant", model, usage: message.usage });
  const recovered = isOrphan || undefined;
  markRequest(draft, probing ? "probe" : "request", { message, error: message.errorMessage, recovered });
  if (attempt > 1) draft.emit({ type: "retry_end", attempt, success: probing && !verdict });
  if (!probing) draft.emit({ type: "turn_end" });
  const ending = draft.cancelled ? ({ kind: "aborted" } as const) : !verdict && limitFailure(draft);
  if (ending) endOperation(draft, ending);
  else if (!verdict) draft.enter({ at: "assistant.ready", attempt: attemptAfter(draft, attempt) });
  else {
    const failed = verdict.kind === "error" ? verdict.failure : { retryable: false };
    const error = "error" in verdict ? verdict.error : "The request failed.";
    failRequest(draft, error, { ...failed, model: isOrphan ? undefined : model });
  }
}
