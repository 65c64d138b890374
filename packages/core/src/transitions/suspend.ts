// Whatever stops to wait stores what it waits for, so that no process has to remember it.
import { type DrivePermissions, suspensionOf } from "../classify.ts";
import type { CallWait, Suspension } from "../state/wait.ts";
import { suspendedUntil } from "../waits.ts";
import { amendCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";

/** How a run of a tool stopped to wait. */
export interface CallPause {
  /** What it told `call.suspend`. It is undefined if a drain stopped it. */
  readonly suspension: Suspension | undefined;
  readonly startedAt: number;
  /** What the runs that work for it suspended with meanwhile, by lane. */
  readonly heard?: ReadonlyMap<string, Suspension>;
}

/** Leaves a call open, to run again when its wait is over. */
export function suspendCall(draft: Draft, invocationId: string, pause: CallPause): void {
  const wait = waitOf(draft, invocationId, pause);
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

/**
 * A tool that only passes its child's suspension on waits for that child, whatever has become of it since. Any other
 * has a reason of its own.
 */
function waitOf(
  draft: Draft,
  invocationId: string,
  { suspension, startedAt, heard }: CallPause,
): CallWait | undefined {
  if (!suspension) return undefined;
  const children = draft.classified().children?.[invocationId] ?? [];
  const passesOn =
    [...(heard?.values() ?? [])].some((told) => includes(suspension, told)) &&
    children.every(({ lane }) => heard?.has(lane));
  if (passesOn) return children[0] && { kind: "child", lane: children[0].lane };
  return { kind: "tool", suspension, until: suspendedUntil(suspension, startedAt, draft.now) };
}

function includes(whole: object, part: object): boolean {
  return Object.entries(part).every(
    ([key, value]) => JSON.stringify(value) === JSON.stringify(Reflect.get(whole, key)),
  );
}
