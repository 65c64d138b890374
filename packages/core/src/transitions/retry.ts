// Whether and when a failed request is tried again. Most failures are billed or would only repeat, so they have a few
// attempts. An outage costs nothing and passes, so it has a time limit instead, and its attempts do not count.

import { type FailedAttempt, modelName, retryAfterAt } from "../models.ts";
import type { OperationState, RetryWait, Setbacks } from "../state/operation.ts";
import type { RetryPolicy } from "../state/settings.ts";
import { LAST_DATE } from "../state/wait.ts";
import type { Draft } from "./draft.ts";
import { nextRound } from "./fallback.ts";
import { mark } from "./marks.ts";

/** Why there is no further attempt. */
export interface GivenUp {
  readonly code: "retries_exhausted" | "provider_error";
  readonly message: string;
}

/** After this many failures beside requests that were answered, it is the request that is at fault. */
export const MAX_FAILURES_ALONE = 5;

type Attempting = OperationState<`${"assistant" | "summary"}.${"ready" | "effect_pending"}`>;

/** How the earlier attempts at the request of this state have failed. */
export function setbacksOf({ attempt, turn }: Attempting): Setbacks | undefined {
  return attempt > 1 ? turn.setbacks : undefined;
}

/** The failure of a request whose process stopped. Under a host the fault may well be a neighbour's. */
export function orphaned(draft: Draft): FailedAttempt {
  return draft.lane.settings.hosting ? { retryable: true, excused: true } : { retryable: true };
}

/** Counts the failure of the operation's attempt. Gives the wait before the next, which the caller enters. */
export function scheduleRetry(draft: Draft, error: string, failed: FailedAttempt): RetryWait | GivenUp {
  if (!failed.retryable) return { code: "provider_error", message: error };
  const { now } = draft;
  const state = draft.at<Attempting["at"]>();
  const { attempt, turn, capture } = state;
  const { maxAttempts, maxDelayMs } = capture.retry;
  const setbacks = withFailure(setbacksOf(state), failed, now);
  const { excused = 0, firstAt = now, alone = 0 } = setbacks ?? {};
  const giveUpAt = failed.outage ? giveUpTime(capture.retry, firstAt) : undefined;

  if (alone >= MAX_FAILURES_ALONE) {
    const next = "The cause is probably in the history. Compact it, or go back to an earlier entry.";
    const message = `The provider answers others, but keeps failing this request (${error}). ${next}`;
    return { code: "provider_error", message };
  }
  if (giveUpAt === undefined ? attempt - excused >= maxAttempts : now >= giveUpAt)
    return exhausted(state, error, failed);
  if (failed.unreachable && !failed.outage && now - firstAt >= unknownAddressMs(capture.retry))
    return exhausted(state, error, failed);

  const backoff = failed.outage
    ? outageBackoffMs(capture.retry, attempt, failed)
    : backoffMs(capture.retry, attempt - excused);
  // Runs that come back in waves would leave a busy provider idle in between.
  const jittered = backoff * (1 - draft.plan.around.random() * (failed.busy ? 3 / 4 : 1 / 4));
  // A host would take a wait for a clean pause, and so never find the session whose request kills it.
  const notBefore = failed.excused
    ? now
    : Math.min(Math.ceil(Math.max(now + jittered, retryAfterAt(failed, now))), LAST_DATE);
  const isLong = attempt >= maxAttempts || notBefore - now > maxDelayMs;
  const next = { attempt: attempt + 1, giveUpAt: isLong ? giveUpAt : undefined };
  draft.amend({ turn: { ...turn, setbacks } });
  draft.emit({ type: "retry_scheduled", ...next, maxAttempts, nextAttemptAt: notBefore, error });
  if (!failed.excused) mark(draft, { kind: "retry", name: "", until: notBefore });
  return { ...next, notBefore, since: now };
}

/** From a `ready` state: the attempt was meant for a fallback that has gone, so it waits for the model that is left. */
export function putOffAttempt(draft: Draft, until: number): void {
  const state = draft.at<"assistant.ready" | "summary.ready">();
  const wait = { attempt: state.attempt, notBefore: Math.min(Math.ceil(until), LAST_DATE), since: draft.now };
  mark(draft, { kind: "retry", name: "", until: wait.notBefore });
  draft.enter(
    "task" in state
      ? { at: "summary.retry_wait", task: state.task, ...wait }
      : { at: "assistant.retry_wait", ...wait },
  );
}

/** `retry_wait`, once its time has come: goes back to `ready` with what was captured. */
export function startRetry(draft: Draft): void {
  const state = draft.at<"assistant.retry_wait" | "summary.retry_wait">();
  const { attempt } = state;
  // A wait for a quota follows no failure, so the same attempt goes on.
  if (!state.quota) nextRound(draft, state.notBefore);
  draft.enter(
    "task" in state ? { at: "summary.ready", task: state.task, attempt } : { at: "assistant.ready", attempt },
  );
  if (!state.quota) draft.emit({ type: "retry_start", attempt });
}

/** From when a failure ends a run whose outage began at `firstAt`. */
export function giveUpTime({ giveUpAfterMs = 0 }: RetryPolicy, firstAt: number): number {
  return Math.min(firstAt + giveUpAfterMs, LAST_DATE);
}

function withFailure(
  before: Setbacks | undefined,
  failure: FailedAttempt,
  now: number,
): Setbacks | undefined {
  const { outage, unreachable, alone } = failure;
  const excused = (before?.excused ?? 0) + (outage || failure.excused ? 1 : 0);
  if (!outage && !unreachable) return excused > 0 ? { ...before, excused } : undefined;
  return {
    excused,
    firstAt: before?.firstAt ?? now,
    lastAt: now,
    alone: alone ? (before?.alone ?? 0) + 1 : before?.alone,
  };
}

/** How long an address that has never answered is tried, so that one whose connections time out also fails soon. */
function unknownAddressMs({ baseDelayMs, giveUpAfterMs }: RetryPolicy): number {
  return giveUpAfterMs === undefined ? Number.POSITIVE_INFINITY : Math.max(10_000, 10 * baseDelayMs);
}

function exhausted({ capture }: Attempting, error: string, failed: FailedAttempt): GivenUp {
  const { unreachable, outage, model = capture.model } = failed;
  const advice = unreachable && !outage ? ` Check the base URL of ${modelName(model)}.` : "";
  return { code: "retries_exhausted", message: error + advice };
}

function backoffMs({ baseDelayMs, maxDelayMs }: RetryPolicy, failures: number): number {
  return Math.min(baseDelayMs * 2 ** Math.min(Math.max(failures - 1, 0), 64), maxDelayMs);
}

function outageBackoffMs(policy: RetryPolicy, failures: number, { busy }: FailedAttempt): number {
  const { maxAttempts, baseDelayMs, maxDelayMs, maxOutageDelayMs = maxDelayMs } = policy;
  const longestMs = busy ? Math.min(maxDelayMs, maxOutageDelayMs) : maxOutageDelayMs;
  // Nothing doubles to nothing, and would have a host ask without pause for a day.
  const least = failures < maxAttempts ? 0 : 1;
  return backoffMs({ ...policy, baseDelayMs: Math.max(baseDelayMs, least), maxDelayMs: longestMs }, failures);
}
