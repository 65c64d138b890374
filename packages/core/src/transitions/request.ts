// The intents to ask a model. A crash after one of these leaves an orphan, which recovery settles under the same ids.
import { write } from "@keelson/session";
import { applyFrames } from "../frames.ts";
import { type Model, modelIdentity } from "../models.ts";
import type { Trial } from "../refusals/trials.ts";
import { blankResponse } from "../response.ts";
import { addresses } from "../state/addresses.ts";
import type { RequestIntent } from "../state/operation.ts";
import type { Draft } from "./draft.ts";
import { endOperation } from "./end.ts";
import { announceFallback, forgetTried } from "./fallback.ts";
import { endRecovery, isProbing, noteTrial } from "./recovery.ts";
import { limitFailure } from "./spend.ts";

/**
 * `assistant.ready`: the intent to make a turn's request.
 * @param omitted How many messages a fallback is not shown.
 */
export function intendRequest(draft: Draft, model: Model, trial?: Trial, omitted?: number): RequestIntent {
  const request = newIntent(draft, model);
  draft.enter({ at: "assistant.effect_pending", attempt: draft.at<"assistant.ready">().attempt, request });
  forgetPlaces(draft);
  noteTrial(draft, request.model, trial);
  if (isProbing(draft)) return request;
  announceFallback(draft, request.model, omitted);
  draft.emit({ type: "turn_start" });
  return request;
}

/** `summary.ready`: the intent to ask for a part of a summary. The parts that are done survive a crash. */
export function intendSummary(draft: Draft, model: Model, trial?: Trial): RequestIntent {
  const { task, attempt } = draft.at<"summary.ready">();
  draft.enter({ at: "summary.effect_pending", task, attempt, since: draft.now });
  forgetPlaces(draft);
  noteTrial(draft, modelIdentity(model), trial);
  if (!isProbing(draft)) announceFallback(draft, modelIdentity(model));
  return newIntent(draft, model);
}

/** The intent to poll. A poll changes nothing at the provider, so an orphaned one is just made again. */
export function intendPoll(draft: Draft, model: Model): RequestIntent {
  const { sourceId, handle, poll } = draft.at<"deferred.suspended" | "deferred.effect_pending">();
  const request = newIntent(draft, model);
  discardPoll(draft);
  draft.enter({ at: "deferred.effect_pending", sourceId, handle, poll, request });
  draft.emit({ type: "turn_start" });
  return request;
}

/** The lane was moved to a model or port that cannot reach its deferred response, so that one is asked afresh. */
export function abandonDeferred(draft: Draft): void {
  discardPoll(draft);
  forgetTried(draft);
  endRecovery(draft);
  const limit = limitFailure(draft);
  if (limit) endOperation(draft, limit);
  else draft.enter({ at: "assistant.ready", attempt: 1 });
}

/** Drops what an orphaned poll had streamed, if the operation has one. */
export function discardPoll(draft: Draft): void {
  const { state } = draft.operation;
  if (state.at !== "deferred.effect_pending") return;
  draft.write(write.deleteList(addresses.frames(state.request.responseId)));
  const { frames } = draft.lane;
  if (frames.length > 0)
    draft.emit({ type: "message_end", message: applyFrames(blankResponse(state.request), frames) });
}

/** The grant of a request has taken its run out of every quota's line. */
function forgetPlaces(draft: Draft): void {
  const { turn } = draft.operation.state;
  if (turn.places) draft.amend({ turn: { ...turn, places: undefined } });
}

function newIntent(draft: Draft, model: Model): RequestIntent {
  return { responseId: draft.newId(), usageId: draft.newId(), model: modelIdentity(model), api: model.api };
}
