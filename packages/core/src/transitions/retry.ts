import type { ModelFailure } from "../models.ts";
import { nextAttemptAt } from "../response.ts";
import type { RetryWait } from "../state/operation.ts";
import type { Draft } from "./draft.ts";

/** The wait before the next attempt, if the failure is transient and attempts remain. The caller enters it. */
export function scheduleRetry(
  draft: Draft,
  attempt: number,
  error: string,
  failure: ModelFailure,
): RetryWait | undefined {
  const { retry } = draft.operation.state.capture;
  const { maxAttempts } = retry;
  if (!failure.retryable || attempt >= maxAttempts) return undefined;
  const notBefore = nextAttemptAt(retry, attempt, failure, draft.now, draft.plan.around.random());
  draft.emit({ type: "retry_scheduled", attempt: attempt + 1, maxAttempts, nextAttemptAt: notBefore, error });
  return { attempt: attempt + 1, notBefore };
}

/** `retry_wait`, once its time has come: goes back to `ready` with what was captured. */
export function startRetry(draft: Draft): void {
  const state = draft.at<"assistant.retry_wait" | "summary.retry_wait">();
  const { attempt } = state;
  draft.enter(
    "task" in state ? { at: "summary.ready", task: state.task, attempt } : { at: "assistant.ready", attempt },
  );
  draft.emit({ type: "retry_start", attempt });
}
