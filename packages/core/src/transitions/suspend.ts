// Whatever stops to wait stores what it waits for, so that no process has to remember it.
import { type DrivePermissions, suspensionOf } from "../classify.ts";
import type { Suspension } from "../state/wait.ts";
import { amendCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";
import { interruptCalls } from "./inbox.ts";
import { setWaits } from "./signals.ts";

/** Why an entry of a tool stopped with no result: for a drain, for its child's run, or for the waits that its call has stored. */
export type CallPause =
  | { readonly for: "drain" | "child" }
  | { readonly for: "waits"; readonly interruptible?: boolean | undefined };

/** Leaves a call open, to run again when its wait is over. If that has ended meanwhile, it can run at once. */
export function suspendCall(draft: Draft, invocationId: string, pause: CallPause): void {
  if (pause.for !== "waits") setWaits(draft, invocationId, []);
  const child = pause.for === "child" ? draft.classified().children?.[invocationId]?.[0] : undefined;
  amendCall(draft, invocationId, () => ({
    suspended: true,
    wait: child && { kind: "child", lane: child.lane },
    interruptible: (pause.for === "waits" && pause.interruptible) || undefined,
  }));
  interruptCalls(draft);
}

/** Says why a drive with no effect under way has to stop, if it has to. */
export function suspendOperation(draft: Draft, permissions: DrivePermissions): Suspension | undefined {
  const why = suspensionOf(draft.classified(), draft.plan.around, draft.now, permissions);
  if (!why) return undefined;
  draft.emit({ type: "run_suspend", ...why });
  // A blocked operation stays due as it is, for the process that has what it lacks.
  if (why.reason !== "missing_identities") mendIndex(draft);
  return why;
}

function mendIndex(draft: Draft): void {
  if (draft.state.unindexed) draft.change({ unindexed: undefined });
  for (const child of draft.children()) mendIndex(child);
}
