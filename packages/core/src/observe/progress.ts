import { type DeferredHandle, frozen } from "@keelson/session";
import type { OperationStatus, StatusInfo } from "../classify.ts";
import type { ClassifiedOperation } from "../state/family.ts";
import type { ActionInfo } from "../state/outcome.ts";
import type { MissingIdentityInfo, PendingApproval, RetryCount, Wait } from "../state/wait.ts";
import { approvalsAmong, waitsOf } from "../waits.ts";

/** What an operation is doing or waiting for. An `operation_update` event replaces all of it. */
export interface OperationProgress {
  readonly status: OperationStatus;
  readonly missing?: MissingIdentityInfo;
  /** The step that a manual drive is parked before. */
  readonly action?: ActionInfo;
  /** All that it waits for, its subagents' waits included. Absent if there is nothing. */
  readonly waits?: readonly Wait[];
  /** Its own retry among `waits`. */
  readonly retry?: RetryCount & { readonly nextAttemptAt: number };
  /** Its own deferred response among `waits`. */
  readonly deferred?: { readonly handle: DeferredHandle; readonly poll: number };
  /** The calls among `waits` that wait for a decision. Absent if there are none. */
  readonly approvals?: readonly PendingApproval[];
}

/** The progress of every operation as it begins: its first step needs nothing, and nobody drives it yet. */
export const JUST_BEGUN: OperationProgress = Object.freeze({ status: "resumable" });

/** It is asked for after every commit, and is nearly always the answer. */
const JUST_RUNNING: OperationProgress = Object.freeze({ status: "running" });

/** An operation's status, with what it waits for. */
export function operationProgress(
  operation: ClassifiedOperation,
  status: StatusInfo,
  action?: ActionInfo,
): OperationProgress {
  const waits = waitsOf(operation);
  if (waits.length === 0)
    return status.status === "running" && !action ? JUST_RUNNING : frozen({ ...status, action });
  const own = waits.find(({ lane }) => lane === undefined);
  const approvals = approvalsAmong(waits);
  return frozen({
    ...status,
    action,
    waits,
    retry:
      own?.kind === "retry"
        ? {
            attempt: own.attempt,
            maxAttempts: own.maxAttempts,
            giveUpAt: own.giveUpAt,
            nextAttemptAt: own.until,
          }
        : undefined,
    deferred: own?.kind === "deferred" ? { handle: own.handle, poll: own.poll } : undefined,
    approvals: approvals.length > 0 ? approvals : undefined,
  });
}
