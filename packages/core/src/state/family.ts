// A run can work for a tool call of another lane, as a subagent's does. These functions follow those links.
// A background subagent's run works for no call, but is linked in the same way to a call for as long as that waits for it.
import type { InboxItem } from "./inbox.ts";
import type { LaneState } from "./lane-state.ts";
import type { Operation, ParentCall } from "./operation.ts";
import type { LaneConfiguration } from "./settings.ts";
import type { ToolCallState } from "./tool-batch.ts";

/** An open operation, with all else that decides its next step. */
export interface ClassifiedOperation extends Operation {
  readonly configuration: LaneConfiguration;
  readonly inbox: readonly InboxItem[];
  /** The subagent whose options its lane follows. */
  readonly profile?: string;
  /** The open runs that work for its calls, by invocation id. Absent if there are none. */
  readonly children?: Readonly<Record<string, readonly ChildRun[]>>;
}

/** An open run that works for a call. */
export interface ChildRun extends ClassifiedOperation {
  readonly lane: string;
}

/** A lane's state, with the settings in force on it. */
export interface ConfiguredLane {
  readonly state: LaneState;
  readonly configuration: LaneConfiguration;
}

/** The call with this id in a lane's open batch. */
export function findCall({ operation }: LaneState, invocationId: string): ToolCallState | undefined {
  const state = operation?.state;
  return state?.at === "tools"
    ? state.batch.calls.find((call) => call.invocationId === invocationId)
    : undefined;
}

/** Whether a lane's open run is a subagent's, in the background or not. */
export function isDelegated({ operation }: LaneState): boolean {
  return (operation?.meta.parent ?? operation?.meta.background) !== undefined;
}

/** The call that a run works for, or if it is in the background, the last that waited for it. */
function callAbove(
  { operation }: LaneState,
  stateOf: (name: string) => LaneState | undefined,
): ParentCall | undefined {
  if (!operation?.meta.background) return operation?.meta.parent;
  const { lane } = operation.meta.background;
  const invocationId = stateOf(lane)?.background?.find(({ id }) => id === operation.meta.id)?.awaitedBy;
  return invocationId === undefined ? undefined : { lane, invocationId };
}

/** The calls that wait for a lane's run, nearest first, each with its lane. */
export function ancestorsOf<Lane extends { readonly state: LaneState }>(
  lane: Lane,
  laneNamed: (name: string) => Lane | undefined,
): { readonly lane: Lane; readonly invocationId: string }[] {
  if (!isDelegated(lane.state)) return [];
  const parent = callAbove(lane.state, (name) => laneNamed(name)?.state);
  const above = parent && laneNamed(parent.lane);
  if (!parent || !above || findCall(above.state, parent.invocationId)?.status !== "effect_pending") return [];
  return [{ lane: above, invocationId: parent.invocationId }, ...ancestorsOf(above, laneNamed)];
}

/** Those of the lanes whose runs work for a call of the lane `name`, or for this one call. */
export function childrenOf<Lane extends { readonly state: LaneState }>(
  name: string,
  lanes: Iterable<Lane>,
  invocationId?: string,
): Lane[] {
  return [...lanes].filter(({ state }) => {
    const parent = state.operation?.meta.parent;
    return parent?.lane === name && (invocationId === undefined || parent.invocationId === invocationId);
  });
}

/**
 * A lane's open operation, in the shape that the classifier takes.
 * @param others Holds every lane whose run is a subagent's.
 */
export function classified(
  { state: lane, configuration }: ConfiguredLane,
  others: Iterable<ConfiguredLane>,
): ClassifiedOperation | undefined {
  if (!lane.operation) return undefined;
  const { meta, state } = lane.operation;
  let children: Record<string, ChildRun[]> | undefined;
  for (const child of state.at === "tools" ? others : []) {
    const call = callAbove(child.state, (name) => (name === lane.name ? lane : undefined));
    if (call?.lane !== lane.name) continue;
    if (
      child.state.operation?.meta.background &&
      findCall(lane, call.invocationId)?.status !== "effect_pending"
    )
      continue;
    const run = classified(child, others) as ClassifiedOperation;
    const { invocationId } = call;
    children ??= {};
    children[invocationId] = [...(children[invocationId] ?? []), { lane: child.state.name, ...run }];
  }
  return { meta, state, configuration, inbox: lane.inbox, profile: lane.pins.profile, children };
}
