// Which models may take an attempt. An attempt is a round: it passes from a model that is down to the next, without a
// wait, and it has failed only once every model has. To `retry.ts` the round is then one failure, the most hopeful of them.
//
// No round can go on for ever, because the commit of each failure marks its model as passed, and only the end of a retry
// wait takes a mark away. The marks are stored, so a crash between two models loses nothing. The list of fallbacks is
// not: it is whatever this process has, so a deploy can add or remove one under an open run.
import type { ModelIdentity } from "@keelson/session";
import { unenforceableCap } from "../limits.ts";
import { type FailedAttempt, type Model, modelName, retryAfterAt } from "../models.ts";
import type { TriedModel } from "../state/operation.ts";
import type { Draft } from "./draft.ts";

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
  const { capture, turn } = draft.operation.state;
  const left: Model[] = [];
  for (const identity of [capture.model, ...fallbacksOf(draft)]) {
    const tried = turn.tried?.find(({ name }) => name === modelName(identity));
    const model = draft.plan.around.findModel(identity);
    if (tried?.passed && isMisconfigured(tried.failure)) break;
    if (model && !tried?.passed && (identity === capture.model || fitsCaps(draft, model))) left.push(model);
  }
  return left;
}

/** Whether a model that this attempt has passed is worth waiting for. */
export function hasHope(draft: Draft): boolean {
  return passedModels(draft).some(({ failure }) => failure.retryable);
}

/** Takes the failure of one model. Gives that of the attempt, or nothing if another model is to take it. */
export function passOver(draft: Draft, error: string, failed: FailedAttempt): FailedRound | undefined {
  const { capture, turn } = draft.operation.state;
  const name = failed.model && modelName(failed.model);
  // An outage is no reason to end a run, so neither is a fallback that turns out to be of no use in it.
  const isUseless = name !== modelName(capture.model) && !failed.retryable && !failed.filtered;
  const hasOthers = fallbacksOf(draft).length > 0 || name !== modelName(capture.model);
  if (!name || !hasOthers || !(isDown(failed) || isUseless)) return { error, failure: failed };

  const before = turn.tried ?? [];
  const isBilled = failed.retryable && !failed.outage && !failed.unreachable;
  const billed = (before.find((tried) => tried.name === name)?.billed ?? 0) + (isBilled ? 1 : 0);
  const failure = { ...failed, retryAfter: { at: retryAfterAt(failed, draft.now) } };
  const tried = [
    ...before.filter((other) => other.name !== name),
    { name, error, failure, billed, passed: true },
  ];
  draft.amend({ turn: { ...turn, tried } });
  return modelsLeft(draft).length > 0 ? undefined : failedRound(draft);
}

/**
 * Begins the next round. A model stays out while its `Retry-After` lasts. It stays out for good once it has been billed
 * for `maxAttempts` failures, since the rounds that another model's outage brings are not counted.
 */
export function nextRound(draft: Draft, notBefore: number): void {
  const { capture, turn } = draft.operation.state;
  if (!turn.tried) return;
  const now = Math.max(draft.now, notBefore);
  const tried = turn.tried.map((each) => ({
    ...each,
    passed: retryAfterAt(each.failure, now) > now || each.billed >= capture.retry.maxAttempts,
  }));
  draft.amend({ turn: { ...turn, tried } });
}

/** For a new request, which every model may take. */
export function forgetTried(draft: Draft): void {
  const { turn } = draft.operation.state;
  if (turn.tried) draft.amend({ turn: { ...turn, tried: undefined } });
}

/** Within the intent of a request: says so if it goes to a fallback. */
export function announceFallback(draft: Draft, to: ModelIdentity): void {
  const from = draft.operation.state.capture.model;
  if (modelName(to) !== modelName(from))
    draft.emit({ type: "model_fallback", from, to, error: passedModels(draft).at(-1)?.error });
}

function fallbacksOf({ lane, operation }: Draft): readonly ModelIdentity[] {
  const first = modelName(operation.state.capture.model);
  return lane.settings.fallback.filter((identity) => modelName(identity) !== first);
}

function passedModels(draft: Draft): TriedModel[] {
  return draft.operation.state.turn.tried?.filter(({ passed }) => passed) ?? [];
}

/** A bad key, address or model name. It has to be mended, so the models behind it must not cover it up. */
function isMisconfigured(failure: FailedAttempt): boolean {
  return !isDown(failure) && !failure.overflow && !failure.refused;
}

/** Acceptance refuses a fallback with no price, but a deploy can still bring one to a capped run. */
function fitsCaps(draft: Draft, model: Model): boolean {
  const runs = [draft, ...draft.ancestors().map(({ lane }) => lane)];
  return runs.every(({ operation }) => !unenforceableCap(operation.meta.settings.limits, model));
}

function failedRound(draft: Draft): FailedRound {
  const passed = passedModels(draft);
  const failures = passed.map(({ failure }) => failure);
  const best = failures.reduce((a, b) => (patience(b) > patience(a) ? b : a));
  // The run comes back for whichever model may be asked first.
  const equals = failures.filter((failure) => patience(failure) === patience(best));
  const at = Math.min(...equals.map((failure) => retryAfterAt(failure, draft.now)));
  const missing = fallbacksOf(draft).filter((identity) => !draft.plan.around.findModel(identity));
  const errors = [
    ...passed.map(({ name, error }) => `${name}: ${error}`),
    ...missing.map((identity) => `${modelName(identity)}: The model port does not have it.`),
  ];
  return { error: errors.join(" | "), failure: { ...best, retryAfter: { at } } };
}

/** Greater for a failure that a run waits longer for. */
function patience({ retryable, outage, alone, unreachable }: FailedAttempt): number {
  if (!retryable) return 0;
  if (outage) return alone ? 2 : 4;
  return unreachable ? 1 : 3;
}
