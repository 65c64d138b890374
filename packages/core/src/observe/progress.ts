import { type DeferredHandle, frozen } from "@keelson/session";
import type { OperationStatus, StatusInfo } from "../classify.ts";
import type { OperationState } from "../state/operation.ts";
import type { ActionInfo, MissingIdentityInfo, PendingApproval } from "../state/outcome.ts";
import { effectiveArguments, nextBatchSteps, type ToolCallState } from "../state/tool-batch.ts";

/** What an operation is doing or waiting for. An `operation_update` event replaces all of it. */
export interface OperationProgress {
  readonly status: OperationStatus;
  readonly missing?: MissingIdentityInfo;
  /** The step that a manual drive is parked before. */
  readonly action?: ActionInfo;
  readonly retry?: { readonly attempt: number; readonly maxAttempts: number; readonly nextAttemptAt: number };
  readonly deferred?: { readonly handle: DeferredHandle; readonly poll: number };
  /** The calls that wait for a decision, those of its subagents included. Absent if there are none. */
  readonly approvals?: readonly PendingApproval[];
}

/** What an operation's progress depends on, besides its state and status. */
export interface Surroundings {
  readonly now: number;
  readonly action?: ActionInfo;
  /** The progress of each run that works for a call. */
  children(invocationId: string): readonly OperationProgress[];
}

/** An operation's status, with what its state and its child runs say that it waits for. */
export function operationProgress(
  state: OperationState,
  status: StatusInfo,
  around: Surroundings,
): OperationProgress {
  const { maxAttempts } = state.capture.retry;
  const approvals = state.at === "tools" ? approvalsOf(state, around) : [];
  const waitsOnChildren =
    status.status === "resumable" && approvals.length > 0 && onlyChildrenWait(state, around);
  return frozen({
    ...(waitsOnChildren ? { status: "waiting" } : status),
    action: around.action,
    retry:
      "notBefore" in state
        ? { attempt: state.attempt, maxAttempts, nextAttemptAt: state.notBefore }
        : undefined,
    deferred: "handle" in state ? { handle: state.handle, poll: state.poll } : undefined,
    approvals: approvals.length > 0 ? approvals : undefined,
  });
}

/** A call as `approvals` lists it. */
export function pendingApproval(call: ToolCallState<"awaiting_approval">): PendingApproval {
  const { invocationId, toolName, expiresAt } = call;
  return frozen({ invocationId, toolName, args: effectiveArguments(call), expiresAt });
}

function approvalsOf({ batch, control }: OperationState<"tools">, around: Surroundings): PendingApproval[] {
  const approvals: PendingApproval[] = [];
  if (control.status === "cancel_requested") return approvals;
  for (const call of batch.calls) {
    if (call.status === "awaiting_approval" && !call.approval) approvals.push(pendingApproval(call));
    if (call.status !== "effect_pending") continue;
    for (const child of around.children(call.invocationId)) approvals.push(...(child.approvals ?? []));
  }
  return approvals;
}

function onlyChildrenWait(state: OperationState, around: Surroundings): boolean {
  if (state.at !== "tools") return false;
  const { place, refuse, run } = nextBatchSteps(state.batch, state.capture.activeToolNames, around.now);
  const waits = (call: ToolCallState) => {
    const children =
      call.status === "effect_pending" && call.suspended ? around.children(call.invocationId) : [];
    return children.length > 0 && children.every(({ status }) => status === "waiting");
  };
  return !place && refuse.length === 0 && run.every(waits);
}
