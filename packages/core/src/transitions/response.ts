// The outcome of a request or a poll. One commit stores the response, its usage and the next state.
import { type AssistantMessage, frozen, type Usage, write } from "@keelson/session";
import { withheldRoom } from "../context/output-limit.ts";
import { applyFrames, type Frame } from "../frames.ts";
import { type FailedAttempt, type Model, type ModelResponse, modelIdentity, modelName } from "../models.ts";
import { blankResponse, classifyResponse, markResponse, type Verdict } from "../response.ts";
import { addresses } from "../state/addresses.ts";
import type { DeferredWait, OperationState } from "../state/operation.ts";
import { nextPollAt } from "../waits.ts";
import { planBatch } from "./calls.ts";
import { compactIfDue } from "./checkpoint.ts";
import type { Draft } from "./draft.ts";
import { callbackFailure, type Ending, endOperation, failure } from "./end.ts";
import { isFallback, passOver } from "./fallback.ts";
import { advanceRecovery, attemptAfter, isProbing, keepChanges } from "./recovery.ts";
import { type Asked, blockedChanges, recoveryCause } from "./refused-turn.ts";
import { orphaned, scheduleRetry } from "./retry.ts";
import { charge, limitFailure } from "./spend.ts";

type Pending = OperationState<"assistant.effect_pending" | "deferred.effect_pending">;

/** Stores a response, and goes on to what it calls for. */
export function settleResponse(
  draft: Draft,
  received: ModelResponse,
  { asked, framesStored }: { readonly asked?: Asked; readonly framesStored: boolean },
): void {
  const cutShort = failIfCutShort(draft, received, asked);
  const response = cutShort ?? received;
  const state = draft.at<Pending["at"]>();
  const { responseId, usageId, model } = state.request;
  const { canPoll } = draft.lane.settings;
  const verdict = classifyResponse(response, { cancelled: draft.cancelled, canPoll });
  const message = frozen(markResponse(response.message, verdict));
  const shown = dropFrames(draft, responseId, framesStored);

  if (state.at === "deferred.effect_pending" && isStillDeferred(verdict, response)) {
    // The provider still has the request, so nothing is stored and nothing is sent again.
    if (shown) draft.emit({ type: "message_end", message });
    if (message.usage.totalTokens + message.usage.cost.total > 0)
      charge(draft, { id: usageId, source: "assistant", model, usage: message.usage });
    draft.emit({ type: "turn_end" });
    const fresh = verdict.kind === "deferred" && verdict.handle.id === state.handle.id;
    defer(draft, {
      sourceId: state.sourceId,
      handle: fresh ? verdict.handle : state.handle,
      poll: state.poll + 1,
    });
    return;
  }

  const probing = isProbing(draft);
  const asksAgain =
    asked &&
    !draft.cancelled &&
    advanceRecovery(draft, model, response, recoveryCause(draft, response, asked));
  if (asksAgain || probing) {
    if (shown) draft.emit({ type: "message_end", message });
    settleTrial(draft, message, asksAgain ? undefined : verdict, { probing, isOrphan: !asked });
    return;
  }

  const good = verdict.kind === "answer" || verdict.kind === "tools";
  const isBlocked = asked && verdict.kind === "error" && verdict.failure.filtered;
  const adapted =
    good || isBlocked
      ? keepChanges(draft, model, isBlocked ? blockedChanges(draft, message, asked) : undefined)
      : undefined;
  const recovered = asked ? undefined : true;
  draft.place(
    { type: "message", message, startedAt: message.timestamp, recovered, adapted },
    responseId,
    shown && !recovered,
  );
  charge(draft, { id: usageId, source: "assistant", model, entryId: responseId, usage: message.usage });
  const { tally, turn } = draft.operation.state;
  draft.amend({
    tally: { ...tally, turns: tally.turns + (good ? 1 : 0), lastResponseId: responseId },
    turn: good ? {} : turn,
  });
  if ("attempt" in state && state.attempt > 1)
    draft.emit({ type: "retry_end", attempt: state.attempt, success: good || verdict.kind === "deferred" });
  if (verdict.kind !== "tools") draft.emit({ type: "turn_end" });
  // An aborted run that the provider still works for ends by way of the state that cancels it there.
  const remote =
    verdict.kind === "aborted" &&
    remoteWork(state, classifyResponse(response, { cancelled: false, canPoll }));
  if (remote) defer(draft, remote);
  // The model is not down, so no fallback takes its place.
  else if (cutShort && verdict.kind === "error") failRequest(draft, verdict.error, verdict.failure);
  else follow(draft, state, verdict, message, asked);
}

/** An orphaned request: its stored frames become a failed response, so the text is kept and no call in it runs. */
export function recoverResponse(draft: Draft, frames: readonly Frame[]): void {
  const partial = applyFrames(blankResponse(draft.at<"assistant.effect_pending">().request), frames);
  const errorMessage = "The process stopped before this response ended.";
  const message = { ...partial, stopReason: "error", errorMessage } as const;
  settleResponse(draft, { message, failure: orphaned(draft) }, { framesStored: true });
}

/** Ends the run without its response, which a hook did not pass. What it cost is stored all the same. */
export function withholdResponse(draft: Draft, usage: Usage, ending: Ending, framesStored: boolean): void {
  const state = draft.at<Pending["at"]>();
  const { request } = state;
  if (dropFrames(draft, request.responseId, framesStored))
    draft.emit({ type: "message_end", message: { ...blankResponse(request), usage, stopReason: "error" } });
  charge(draft, { id: request.usageId, source: "assistant", model: request.model, usage });
  if ("attempt" in state && state.attempt > 1)
    draft.emit({ type: "retry_end", attempt: state.attempt, success: false });
  if (!isProbing(draft)) draft.emit({ type: "turn_end" });
  endOperation(draft, draft.cancelled ? { kind: "aborted" } : ending);
}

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
function failIfCutShort(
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
function settleTrial(
  draft: Draft,
  { usage }: AssistantMessage,
  verdict: Verdict | undefined,
  { probing, isOrphan }: { readonly probing: boolean; readonly isOrphan: boolean },
): void {
  const state = draft.at<Pending["at"]>();
  const { usageId, model } = state.request;
  const attempt = "attempt" in state ? state.attempt : 1;
  charge(draft, { id: usageId, source: "assistant", model, usage });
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

function follow(
  draft: Draft,
  state: Pending,
  verdict: Verdict,
  message: AssistantMessage,
  asked: Asked | undefined,
): void {
  const { responseId } = state.request;
  switch (verdict.kind) {
    case "aborted":
      endOperation(draft, { kind: "aborted" });
      break;
    case "overflow":
      // The lane is never compacted for a fallback.
      if ("attempt" in state && isFallback(draft, state.request.model)) {
        failRequest(draft, verdict.error, { retryable: false, overflow: true, model: state.request.model });
        break;
      }
      try {
        if (asked && compactIfDue(draft, "overflow", asked.model)) break;
        endOperation(draft, overflowFailure(verdict.error));
      } catch (error) {
        endOperation(draft, callbackFailure("An entry projector", error));
      }
      break;
    case "deferred":
      defer(draft, { sourceId: responseId, handle: verdict.handle, poll: 0 });
      break;
    case "error":
      failRequest(draft, verdict.error, { ...verdict.failure, model: asked && state.request.model });
      break;
    case "tools":
      planBatch(draft, responseId, message, asked?.toolNames ?? []);
      break;
    case "answer":
      draft.enter({ at: "checkpoint", next: "finish" });
  }
}

function defer(draft: Draft, wait: DeferredWait): void {
  draft.enter({ at: "deferred.suspended", ...wait, pollAt: nextPollAt(wait.handle, draft.now) });
}

/** A poll that came through and brought an empty answer would bring the same again. */
function isStillDeferred(verdict: Verdict, { message }: ModelResponse): boolean {
  const cameThrough = message.stopReason === "stop" || message.stopReason === "length";
  return (
    verdict.kind === "deferred" || (verdict.kind === "error" && verdict.failure.retryable && !cameThrough)
  );
}

function remoteWork(state: Pending, verdict: Verdict): DeferredWait | undefined {
  if (state.at === "assistant.effect_pending") {
    return verdict.kind === "deferred"
      ? { sourceId: state.request.responseId, handle: verdict.handle, poll: 0 }
      : undefined;
  }
  const { sourceId, handle, poll } = state;
  return verdict.kind === "answer" || verdict.kind === "tools"
    ? undefined
    : { sourceId, handle, poll: poll + 1 };
}

/** Deletes a response's frames, and says whether they were on display. */
function dropFrames(draft: Draft, responseId: string, stored: boolean): boolean {
  if (stored) draft.write(write.deleteList(addresses.frames(responseId)));
  return draft.lane.frames.length > 0;
}
