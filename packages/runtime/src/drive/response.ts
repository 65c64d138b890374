import {
  addresses,
  blankResponse,
  classifyResponse,
  type DeferredWait,
  type Model,
  type ModelResponse,
  markResponse,
  type OperationState,
  type Verdict,
} from "@keelson/core/internal";
import { type AssistantMessage, frozen, type Usage, write } from "@keelson/session";
import { charge } from "../lane/charge.ts";
import { type Ending, endOperation, failure } from "../lane/end.ts";
import type { Transaction } from "../lane/transaction.ts";
import { beginCompaction, callbackFailure, limitFailure } from "./checkpoint.ts";
import type { Drive } from "./drive.ts";
import { scheduleRetry } from "./retry.ts";
import { planBatch } from "./tools/batch-state.ts";

/** What a live request was made with. An orphan has none, and needs none: it can only be retried. */
export interface Asked {
  readonly model: Model;
  readonly toolNames: readonly string[];
}

type Pending = OperationState<"assistant.effect_pending" | "deferred.effect_pending">;

/** One commit stores the response, its usage and the next state, and deletes its frames. */
export function settleResponse(
  tx: Transaction,
  drive: Drive,
  response: ModelResponse,
  { asked, framesStored }: { readonly asked?: Asked; readonly framesStored: boolean },
): void {
  const state = tx.at<Pending["at"]>();
  const { responseId, usageId } = state.request;
  const canPoll = drive.hub.config.models.poll !== undefined;
  const verdict = classifyResponse(response, { cancelled: tx.cancelled, canPoll });
  const message = frozen(markResponse(response.message, verdict));
  const shown = dropFrames(tx, responseId, framesStored);
  // The permit is spent only now, so that a caller who joined during the poll shares it.
  if (state.at === "deferred.effect_pending") drive.grants = { ...drive.grants, pollDeferred: false };

  if (state.at === "deferred.effect_pending" && isStillDeferred(verdict, response)) {
    // The provider still has the request, so nothing is stored and nothing is sent again.
    if (shown) tx.emit({ type: "message_end", message });
    if (message.usage.totalTokens + message.usage.cost.total > 0)
      charge(tx, { id: usageId, source: "assistant", usage: message.usage });
    tx.emit({ type: "turn_end" });
    const fresh = verdict.kind === "deferred" && verdict.handle.id === state.handle.id;
    tx.enter({
      at: "deferred.suspended",
      sourceId: state.sourceId,
      handle: fresh ? verdict.handle : state.handle,
      poll: state.poll + 1,
    });
    return;
  }

  const recovered = asked ? undefined : true;
  tx.place(
    { type: "message", message, startedAt: message.timestamp, recovered },
    responseId,
    shown && !recovered,
  );
  charge(tx, { id: usageId, source: "assistant", entryId: responseId, usage: message.usage });
  const good = verdict.kind === "answer" || verdict.kind === "tools";
  const { tally, turn } = tx.operation.state;
  tx.amend({
    tally: { ...tally, turns: tally.turns + (good ? 1 : 0), lastResponseId: responseId },
    turn: good ? {} : turn,
  });
  if ("attempt" in state && state.attempt > 1) {
    tx.emit({ type: "retry_end", attempt: state.attempt, success: good || verdict.kind === "deferred" });
  }
  if (verdict.kind !== "tools") tx.emit({ type: "turn_end" });
  // An aborted run that the provider still works for ends by way of the state that cancels it there.
  const remote =
    verdict.kind === "aborted" &&
    remoteWork(state, classifyResponse(response, { cancelled: false, canPoll }));
  if (remote) tx.enter({ at: "deferred.suspended", ...remote });
  else follow(tx, state, verdict, message, asked);
}

/** Ends the run without its response, which a hook did not pass. What it cost is stored all the same. */
export function withholdResponse(tx: Transaction, usage: Usage, ending: Ending, framesStored: boolean): void {
  const state = tx.at<Pending["at"]>();
  const { request } = state;
  if (dropFrames(tx, request.responseId, framesStored))
    tx.emit({ type: "message_end", message: { ...blankResponse(request), usage, stopReason: "error" } });
  charge(tx, { id: request.usageId, source: "assistant", usage });
  if ("attempt" in state && state.attempt > 1)
    tx.emit({ type: "retry_end", attempt: state.attempt, success: false });
  tx.emit({ type: "turn_end" });
  endOperation(tx, tx.cancelled ? { kind: "aborted" } : ending);
}

function follow(
  tx: Transaction,
  state: Pending,
  verdict: Verdict,
  message: AssistantMessage,
  asked: Asked | undefined,
): void {
  const { responseId } = state.request;
  switch (verdict.kind) {
    case "aborted":
      endOperation(tx, { kind: "aborted" });
      break;
    case "overflow":
      try {
        if (asked && beginCompaction(tx, "overflow", asked.model)) break;
        const next =
          "Shorten the system prompt, offer fewer tools, compact, or use a model with a larger window.";
        endOperation(
          tx,
          failure("context_overflow", `The request does not fit the model (${verdict.error}). ${next}`),
        );
      } catch (error) {
        endOperation(tx, callbackFailure("An entry projector", error));
      }
      break;
    case "deferred":
      tx.enter({ at: "deferred.suspended", sourceId: responseId, handle: verdict.handle, poll: 0 });
      break;
    case "error": {
      const { retryable } = verdict.failure;
      const limit = retryable ? limitFailure(tx.lane, tx) : undefined;
      const wait =
        !limit && "attempt" in state && scheduleRetry(tx, state.attempt, verdict.error, verdict.failure);
      if (wait) tx.enter({ at: "assistant.retry_wait", ...wait });
      else
        endOperation(tx, limit ?? failure(retryable ? "retries_exhausted" : "provider_error", verdict.error));
      break;
    }
    case "tools":
      tx.enter({ at: "tools", batch: planBatch(tx, responseId, message, asked?.toolNames ?? []) });
      break;
    case "answer":
      tx.enter({ at: "checkpoint", next: "finish" });
  }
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
export function dropFrames(tx: Transaction, responseId: string, stored: boolean): boolean {
  if (stored) tx.write(write.deleteList(addresses.frames(responseId)));
  tx.onCommit(() => {
    tx.lane.frames = [];
  });
  return tx.lane.frames.length > 0;
}
