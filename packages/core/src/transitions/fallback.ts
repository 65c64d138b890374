// Which models may take an attempt. An attempt is a round: it passes from a model that is down to the next, without a
// wait, and it has failed only once every model has. To `retry.ts` the round is then one failure, the most hopeful of them.
//
// No round can go on for ever. The commit of each failure marks its model as passed, or spends one of its few halvings,
// and only the end of a retry wait takes a mark away. The marks are stored, so a crash between two models loses nothing.
// A search for a history that a model takes is kept with its mark, or two models that keep failing would each begin
// theirs again for ever, and be billed for it. The list of fallbacks is not stored: it is whatever this process has,
// so a deploy can add or remove one under an open run.

import type { Message, ModelIdentity } from "@keelson/session";
import { usableTokens } from "../context/compaction.ts";
import { entryMessages, isFailedResponse } from "../context/entry-messages.ts";
import { estimatedSize, type InputSize } from "../context/meter.ts";
import { type Shortened, shorten } from "../context/shorten.ts";
import { tokensOf } from "../context/size.ts";
import { unenforceableCap } from "../limits.ts";
import { type FailedAttempt, type Model, modelName, retryAfterAt } from "../models.ts";
import type { TriedModel } from "../state/operation.ts";
import type { Draft } from "./draft.ts";
import { mark } from "./marks.ts";
import { historyLimit } from "./room.ts";
import { capsOf } from "./spend.ts";

/** How often a fallback that overflows is shown half as much. */
const MAX_HALVINGS = 4;

/** A window with room for a summary of the usual greatest length, which may take a quarter of it. */
const SUMMARY_WINDOW = 64_000;

/** How an attempt has failed with all its models. */
export interface FailedRound {
  readonly error: string;
  readonly failure: FailedAttempt;
}

/** Whether a failure says that the model cannot answer for now, though another may. */
export function isDown({ retryable, outOfQuota, overflow, filtered }: FailedAttempt): boolean {
  return (retryable || outOfQuota === true) && !overflow && !filtered;
}

/** The models that may still take the operation's attempt, in order of preference. */
export function modelsLeft(draft: Draft): Model[] {
  const { capture } = draft.operation.state;
  const left: Model[] = [];
  for (const identity of [capture.model, ...fallbacksOf(draft)]) {
    const tried = triedOf(draft, identity);
    const model = draft.plan.around.findModel(identity);
    if (tried?.passed && isMisconfigured(tried.failure)) break;
    if (model && !tried?.passed && (identity === capture.model || !whyUnfit(draft, model))) left.push(model);
  }
  return left;
}

/** Whether the operation is at a summary that can wait for its models, while a fallback too small for it goes on. */
export function canPutOffSummary(draft: Draft): boolean {
  const { state, meta } = draft.operation;
  if (!("task" in state)) return false;
  const { goal } = state.task;
  if (goal.kind !== "compaction" || goal.reason !== "threshold") return false;
  // A fallback can be shown less, but the lane has to hold it all.
  if (draft.weight.bytes > historyLimit(meta.settings.limits) / 2) return false;
  return fallbacksOf(draft).some((identity) => {
    const model = draft.plan.around.findModel(identity);
    return model && spoilsSummary(draft, model);
  });
}

/** Whether a model that this attempt has passed is worth waiting for. */
export function hasHope(draft: Draft): boolean {
  return passedModels(draft).some(({ failure }) => failure.retryable);
}

/** Whether this is not the operation's own model. */
export function isFallback(draft: Draft, model: Model | ModelIdentity): boolean {
  return modelName(model) !== modelName(draft.operation.state.capture.model);
}

/** Takes the failure of one model. Gives that of the attempt, or nothing if a model is to be asked again at once. */
export function passOver(draft: Draft, error: string, failed: FailedAttempt): FailedRound | undefined {
  const { capture, turn } = draft.operation.state;
  const { model, retryable, filtered, overflow, refused, outage, unreachable } = failed;
  // An outage is no reason to end a run, so neither is a fallback that turns out to be of no use in it.
  const passes =
    model &&
    (isFallback(draft, model)
      ? isDown(failed) || !(retryable || filtered)
      : isDown(failed) && fallbacksOf(draft).length > 0);
  if (!passes) return { error, failure: failed };

  const name = modelName(model);
  const { strikes = 0, halvings = 0, failure: before } = triedOf(draft, model) ?? {};
  const shrinks = overflow === true && halvings < MAX_HALVINGS;
  const isHopeless = !shrinks && (overflow || refused);
  const isBilled = retryable && !outage && !unreachable;
  const record: TriedModel = {
    name,
    error,
    failure: { ...failed, retryAfter: { at: retryAfterAt(failed, draft.now) } },
    strikes: isHopeless ? capture.retry.maxAttempts : strikes + (isBilled ? 1 : 0),
    halvings: halvings + (shrinks ? 1 : 0),
    passed: !shrinks,
    recovery: isDown(failed) && turn.recovery?.model === name ? turn.recovery : undefined,
  };
  // The run goes on without it, so nothing else would show that it has to be mended.
  if (isHopeless || (isMisconfigured(failed) && !(before && isMisconfigured(before))))
    draft.emit({ type: "fallback_failed", model, error });
  const others = turn.tried?.filter((other) => other.name !== name) ?? [];
  draft.amend({ turn: { ...turn, tried: [...others, record], recovery: undefined } });
  resumeRecovery(draft);
  return shrinks || modelsLeft(draft).length > 0 ? undefined : failedRound(draft);
}

/**
 * A turn's messages as a fallback is shown them, and the size of that request. There are none if it cannot be told of
 * all the run's calls and still have room to work.
 * @param preamble The estimate of the system prompt and the tools.
 */
export function fitFallback(
  draft: Draft,
  model: Model,
  messages: readonly Message[],
  preamble: number,
): (Shortened & { readonly size: InputSize }) | undefined {
  // What it has reported may be the size of a shortened request, so only the scale of that is of use.
  const { scale } = draft.contextFor(model);
  const { reserveTokens } = draft.operation.meta.settings.compaction;
  const room = Math.max(usableTokens(model.contextWindow, reserveTokens) / scale - preamble, 0);
  const halvings = triedOf(draft, model)?.halvings ?? 0;
  const turns = responsesInRun(draft, model, messages);
  const shown = shorten(messages, Math.min(room, tokensOf(messages)) / 2 ** halvings, turns);
  if (shown.callTokens > room / 2) return undefined;
  const tokens = Math.ceil((preamble + tokensOf(shown.messages)) * scale);
  return { ...shown, size: estimatedSize(tokens) };
}

/**
 * How many of the newest responses it takes to reach back to the run's first. That is more than its turns if the
 * application has put in responses of its own, by appending or projecting them, or with a hook.
 */
function responsesInRun(draft: Draft, model: Model, messages: readonly Message[]): number {
  const { fromTipId, promptEntryIds, startedAt } = draft.operation.meta;
  const transcript = draft.transcript();
  // A run that names an entry does not go on from the tip, and need not have a prompt.
  const start = transcript.findLastIndex(
    ({ id, timestamp }) => id === fromTipId || id === promptEntryIds?.[0] || timestamp < startedAt,
  );
  const said = transcript.slice(start + 1).flatMap((entry) => {
    const held = entryMessages(entry, draft.lane.settings.projectors);
    if (entry.type !== "compaction") return held;
    // In a retained tail, only the times tell where the run begins.
    const from = held.findIndex(({ timestamp }) => timestamp > startedAt);
    return from < 0 ? [] : held.slice(from);
  });
  const added = countResponses(messages) - countResponses(draft.contextFor(model).capture()());
  return Math.max(countResponses(said), draft.operation.state.tally.turns) + Math.max(added, 0);
}

function countResponses(messages: readonly Message[]): number {
  return messages.filter((message) => message.role === "assistant" && !isFailedResponse(message)).length;
}

/** Begins the next round. A model stays out while its `Retry-After` lasts, or for good if it is struck out. */
export function nextRound(draft: Draft, notBefore: number): void {
  const { turn } = draft.operation.state;
  if (!turn.tried) return;
  const now = Math.max(draft.now, notBefore);
  const tried = turn.tried.map((each) => ({
    ...each,
    passed: retryAfterAt(each.failure, now) > now || isStruckOut(draft, each),
  }));
  draft.amend({ turn: { ...turn, tried } });
  resumeRecovery(draft);
}

/** When a model that the attempt has passed may be asked again, if its `Retry-After` still lasts. */
export function leftOutUntil(draft: Draft, model: Model): number | undefined {
  const tried = triedOf(draft, model);
  const until = tried?.passed && tried.failure.retryable ? retryAfterAt(tried.failure, draft.now) : 0;
  return until > draft.now ? until : undefined;
}

/** For a new request, which every model may take. */
export function forgetTried(draft: Draft): void {
  const { turn } = draft.operation.state;
  if (turn.tried) draft.amend({ turn: { ...turn, tried: undefined } });
}

/** Within the intent of a request: says so if it goes to a fallback. */
export function announceFallback(draft: Draft, to: ModelIdentity, omitted = 0): void {
  const from = draft.operation.state.capture.model;
  const error = passedModels(draft).at(-1)?.error;
  if (!isFallback(draft, to)) return;
  mark(draft, { kind: "fallback", name: modelName(from) });
  draft.emit({ type: "model_fallback", from, to, error, omitted: omitted || undefined });
}

/** Takes up the search of the first model left that has one. That model is then asked next. */
function resumeRecovery(draft: Draft): void {
  const { turn } = draft.operation.state;
  const owner = modelsLeft(draft)
    .map((model) => triedOf(draft, model))
    .find((tried) => tried?.recovery);
  if (!owner || turn.recovery) return;
  const tried = turn.tried?.map((each) => (each === owner ? { ...each, recovery: undefined } : each));
  draft.amend({ turn: { ...turn, tried, recovery: owner.recovery } });
}

/** A summary replaces the history for good. One from a small window is short, and is rewritten for each of many parts. */
function spoilsSummary(draft: Draft, { contextWindow }: Model): boolean {
  const { state } = draft.operation;
  const own = "task" in state && draft.plan.around.findModel(state.capture.model);
  return !!own && contextWindow < Math.min(own.contextWindow, SUMMARY_WINDOW);
}

function fallbacksOf(draft: Draft): readonly ModelIdentity[] {
  return draft.lane.settings.fallback.filter((identity) => isFallback(draft, identity));
}

function triedOf(draft: Draft, model: Model | ModelIdentity): TriedModel | undefined {
  return draft.operation.state.turn.tried?.find(({ name }) => name === modelName(model));
}

function passedModels(draft: Draft): TriedModel[] {
  return draft.operation.state.turn.tried?.filter(({ passed }) => passed) ?? [];
}

/** The rounds that another model's outage brings are not counted, and this one would be billed for each. */
function isStruckOut(draft: Draft, { strikes }: TriedModel): boolean {
  return strikes >= draft.operation.state.capture.retry.maxAttempts;
}

/** A bad key, address or model name. It has to be mended, so the models behind it must not cover it up. */
function isMisconfigured(failure: FailedAttempt): boolean {
  return !isDown(failure) && !failure.overflow && !failure.refused;
}

/** Why a fallback is never asked for this request, if it is not. */
function whyUnfit(draft: Draft, model: Model | undefined): string | undefined {
  if (!model) return "The model port does not have it.";
  if (spoilsSummary(draft, model)) return "Its window is too small to write this summary.";
  // Acceptance refuses a fallback with no price, but a deploy can still bring one to a capped run.
  const isUnpriced = capsOf(draft).some(({ limits }) => unenforceableCap(limits, model));
  return isUnpriced ? "It has no price, and the run has a cap on its cost." : undefined;
}

function failedRound(draft: Draft): FailedRound {
  const passed = passedModels(draft);
  const best = passed.reduce((a, b) => (patience(b.failure) > patience(a.failure) ? b : a));
  // The run comes back for whichever model may be asked first.
  const hopeful = passed.filter(
    (each) => each === best || (each.failure.retryable && !isStruckOut(draft, each)),
  );
  const at = Math.min(...hopeful.map(({ failure }) => retryAfterAt(failure, draft.now)));
  const errors = passed.map(({ name, error }) => `${name}: ${error}`);
  for (const identity of fallbacksOf(draft)) {
    const why = whyUnfit(draft, draft.plan.around.findModel(identity));
    if (why) errors.push(`${modelName(identity)}: ${why}`);
  }
  return { error: errors.join(" | "), failure: { ...best.failure, retryAfter: { at } } };
}

/** Greater for a failure that a run waits longer for. */
function patience({ retryable, outage, alone, unreachable }: FailedAttempt): number {
  if (!retryable) return 0;
  if (outage) return alone ? 2 : 4;
  return unreachable ? 1 : 3;
}
