import { hasEnded, type Outcome, RESUME } from "@keelson/core/internal";
import type { Context } from "@keelson/session";
import type { LiveLane } from "../commit/live-lane.ts";
import { driveOperation, driveUnlessHosted } from "../drive/claim.ts";
import { refuseDeadlock } from "./refusals.ts";
import { deliverIfDue } from "./timers.ts";

/** Does all that is due on a lane: its timers, its operation and its background subagents. */
export async function resume(lane: LiveLane, context: Context): Promise<Outcome> {
  refuseDeadlock(lane, "resume");
  const delivery = deliverIfDue(lane, context);
  if (delivery) await delivery;
  if (!lane.state.operation && lane.state.background) return resumeBackground(lane, context);
  for (const child of backgroundLanes(lane)) driveUnlessHosted(child, context);
  return driveOperation(lane, undefined, RESUME, context);
}

/** The lanes of a lane's background subagents. Each has an open run, and so is in memory. */
export function backgroundLanes({ state, shared }: LiveLane): LiveLane[] {
  return state.background?.map(({ lane }) => shared.lanes.get(lane) as LiveLane) ?? [];
}

/** Takes an idle lane's subagents as far as they go. It gives the last run that they woke, or else where one stopped. */
async function resumeBackground(lane: LiveLane, context: Context): Promise<Outcome> {
  const { lastResult, background = [] } = lane.state;
  const children = backgroundLanes(lane);
  for (const child of children) refuseDeadlock(child, "resume");
  const outcomes = await Promise.all(
    children.map((child, index) => driveOperation(child, background[index]?.id, RESUME, context)),
  );
  const woken = lane.state.operation?.meta.id ?? lane.state.lastResult?.runId;
  if (woken !== lastResult?.runId) return driveOperation(lane, woken, RESUME, context);
  return outcomes.find((outcome) => !hasEnded(outcome)) ?? (outcomes[0] as Outcome);
}
