// Whatever stops to wait stores what it waits for, so that no process has to remember it.
import { type DrivePermissions, suspensionOf } from "../classify.ts";
import type { Suspension } from "../state/wait.ts";
import { amendCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";

/** Why an entry of a tool stopped with no result. With no field, it was a drain. */
export interface CallPause {
  /** It waits for the run that works for it, until `until` at the latest. */
  readonly child?: { readonly until?: number | undefined };
}

/** Leaves a call open, to run again when its wait is over. If its child has ended meanwhile, that is at once. */
export function suspendCall(draft: Draft, invocationId: string, { child }: CallPause): void {
  const run = child && draft.classified().children?.[invocationId]?.[0];
  const wait = run && ({ kind: "child", lane: run.lane, until: child.until } as const);
  amendCall(draft, invocationId, () => ({ suspended: true, wait }));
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
