// The outcome of a request or a poll. One commit stores the response, its usage and the next state.

import { type AssistantMessage, frozen, type Usage, write } from "@keelson/session";
import { applyFrames, type Frame } from "../frames.ts";
import type { ModelResponse } from "../models.ts";
import { blankResponse, classifyResponse, markResponse, type Verdict } from "../response.ts";
import { addresses } from "../state/addresses.ts";
import type { DeferredWait, OperationState } from "../state/operation.ts";
import { nextPollAt } from "../waits.ts";
import { planBatch } from "./calls.ts";
import { compactIfDue } from "./checkpoint.ts";
import type { Draft } from "./draft.ts";
import { callbackFailure, type Ending, endOperation } from "./end.ts";
import { isFallback } from "./fallback.ts";
import { markRequest } from "./marks.ts";
import { advanceRecovery, isProbing, keepChanges } from "./recovery.ts";
import { type Asked, blockedChanges, recoveryCause } from "./refused-turn.ts";
import { orphaned } from "./retry.ts";
import { charge, limitFailure } from "./spend.ts";
import { failIfCutShort, failRequest, overflowFailure, settleTrial } from "./unanswered.ts";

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
  const message = { ...blankResponse(request), usage, stopReason: "error" } as const;
  if (dropFrames(draft, request.responseId, framesStored)) draft.emit({ type: "message_end", message });
  charge(draft, { id: request.usageId, source: "assistant", model: request.model, usage });
  markRequest(draft, "request", { message, error: "A hook failed, so its response was not kept." });
  if ("attempt" in state && state.attempt > 1)
    draft.emit({ type: "retry_end", attempt: state.attempt, success: false });
  if (!isProbing(draft)) draft.emit({ type: "turn_end" });
  endOperation(draft, draft.cancelled ? { kind: "aborted" } : ending);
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
        // A provider can bill a request that it finds too large, and the summary would be billed too.
        const limit = draft.operation.meta.settings.compaction.enabled && limitFailure(draft);
        if (!limit && asked && compactIfDue(draft, "overflow", asked.model)) break;
        endOperation(draft, limit || overflowFailure(verdict.error));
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
