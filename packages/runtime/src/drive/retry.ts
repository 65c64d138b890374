import {
  type ModelFailure,
  nextAttemptAt,
  type OperationState,
  type RetryWait,
  type Suspension,
} from "@keelson/core/internal";
import type { Transaction } from "../lane/transaction.ts";
import type { Drive, Grants } from "./drive.ts";

type Waiting = OperationState<"assistant.retry_wait" | "summary.retry_wait">;

/** The wait before the next attempt, if the failure is transient and attempts remain. The caller enters it. */
export function scheduleRetry(
  tx: Transaction,
  attempt: number,
  error: string,
  failure: ModelFailure,
): RetryWait | undefined {
  const { retry } = tx.operation.state.capture;
  if (!failure.retryable || attempt >= retry.maxAttempts) return undefined;
  const notBefore = nextAttemptAt(retry, attempt, failure, tx.now, tx.lane.hub.clock.random());
  tx.emit({
    type: "retry_scheduled",
    attempt: attempt + 1,
    maxAttempts: retry.maxAttempts,
    nextAttemptAt: notBefore,
    error,
  });
  return { attempt: attempt + 1, notBefore };
}

/** A wait that is longer than the callers will sit through suspends the operation. */
export function retrySuspension(
  { attempt, notBefore, capture }: Waiting,
  grants: Grants,
  now: number,
): Suspension | undefined {
  const patienceMs = { never: 0, short: capture.retry.maxDelayMs, always: Number.POSITIVE_INFINITY }[
    grants.retryWait
  ];
  return notBefore - now > patienceMs ? { reason: "retry", attempt, nextAttemptAt: notBefore } : undefined;
}

/** `retry_wait`: sleeps, or once the time has come goes back to `ready` with what was captured. */
export async function waitForRetry(drive: Drive, state: Waiting): Promise<void> {
  const { attempt, notBefore } = state;
  if (drive.hub.clock.now() < notBefore) {
    if (drive.hub.config.manual) await drive.park({ kind: "timer", until: notBefore });
    if (!drive.gateClosed && !drive.hub.draining && drive.hub.clock.now() < notBefore)
      await drive.sleep(notBefore);
    return;
  }
  await drive.advance("retry", (tx) => {
    tx.enter(
      "task" in state
        ? { at: "summary.ready", task: state.task, attempt }
        : { at: "assistant.ready", attempt },
    );
    tx.emit({ type: "retry_start", attempt });
  });
}
