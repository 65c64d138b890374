// Whatever stops to wait stores what it waits for, so that no process has to remember it.
import { callSuspension, type DrivePermissions, suspensionOf } from "../classify.ts";
import { childRuns } from "../state/family.ts";
import type { ParentCall } from "../state/operation.ts";
import type { ToolCallState } from "../state/tool-batch.ts";
import type { CallWait, Suspension } from "../state/wait.ts";
import { suspendedUntil } from "../waits.ts";
import { amendCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";

const JUST_TRIED: DrivePermissions = { retryWait: "never", pollDeferred: false, hasRun: () => true };

/** How a run of a tool stopped to wait. */
export interface CallPause {
  /** What it told `call.suspend`. It is undefined if a drain stopped it. */
  readonly suspension: Suspension | undefined;
  readonly startedAt: number;
  /** A run that works for it committed something meanwhile. */
  readonly childMoved: boolean;
}

/** Leaves a call open, to run again when its wait is over. */
export function suspendCall(draft: Draft, invocationId: string, pause: CallPause): void {
  amendCall(draft, invocationId, (call) => ({ suspended: true, wait: waitOf(draft, call, pause) }));
}

/** Says why a drive with no effect under way has to stop, if it has to, and readies the lane to be left alone. */
export function suspendOperation(draft: Draft, permissions: DrivePermissions): Suspension | undefined {
  const why = suspensionOf(draft.classified(), draft.plan.around, draft.now, permissions);
  if (!why) return undefined;
  draft.emit({ type: "run_suspend", ...why });
  // A blocked operation stays due as it is, for the process that has what it lacks.
  if (why.reason !== "missing_identities") storeWaits(draft);
  return why;
}

/** Nearly always they are stored already. Format 1 stored fewer, and a crash can come between a child's and its call's. */
function storeWaits(draft: Draft): void {
  if (draft.state.unindexed) draft.change({ unindexed: undefined });
  for (const child of draft.children()) {
    const { invocationId } = child.operation.meta.parent as ParentCall;
    const wait = { kind: "child", lane: child.state.name } as const;
    amendCall(draft, invocationId, (call) => !call.wait && { suspended: true, wait });
    storeWaits(child);
  }
}

function waitOf(
  draft: Draft,
  call: ToolCallState<"effect_pending">,
  { suspension, startedAt, childMoved }: CallPause,
): CallWait | undefined {
  if (!suspension) return undefined;
  const operation = draft.classified();
  const [child] = childRuns(operation, call.invocationId);
  const below = callSuspension(operation, call, draft.plan.around, draft.now, JUST_TRIED);
  const until = suspendedUntil(suspension, startedAt, draft.now);
  // A time of the tool's own would be lost in a wait for its child.
  if (child && below && (below.reason === suspension.reason || until === undefined))
    return { kind: "child", lane: child.lane };
  // What it waited for may have come just before this commit, so it gets to look again.
  if (childMoved && !below) return undefined;
  return { kind: "tool", suspension, until };
}
