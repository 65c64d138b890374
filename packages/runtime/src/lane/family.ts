import type { ToolCallState } from "@keelson/core";
import type { Hub } from "../hub.ts";
import type { LaneKernel } from "./kernel.ts";

/** The open call with this id on a lane, if it has one. */
export function findCall(lane: Pick<LaneKernel, "state">, invocationId: string): ToolCallState | undefined {
  const state = lane.state.operation?.state;
  return state?.at === "tools"
    ? state.batch.calls.find((call) => call.invocationId === invocationId)
    : undefined;
}

/** The calls that a lane's run works for, nearest first, each with its lane. */
export function ancestorsOf(
  lane: LaneKernel,
): { readonly lane: LaneKernel; readonly invocationId: string }[] {
  const parent = lane.state.operation?.meta.parent;
  const above = parent && lane.hub.lanes.get(parent.lane);
  if (!parent || !above || findCall(above, parent.invocationId)?.status !== "effect_pending") return [];
  return [{ lane: above, invocationId: parent.invocationId }, ...ancestorsOf(above)];
}

/** The lanes whose runs work for a call of this lane, or for this one call. */
export function childrenOf(hub: Hub, lane: string, invocationId?: string): LaneKernel[] {
  return [...hub.delegated].filter((child) => {
    const parent = child.state.operation?.meta.parent;
    return parent?.lane === lane && (invocationId === undefined || parent.invocationId === invocationId);
  });
}

/** Has the live drives above a lane look again at the calls that its run works for. */
export function wakeAncestors(lane: LaneKernel): void {
  for (const above of ancestorsOf(lane)) above.lane.drive?.wakeCall(above.invocationId);
}
