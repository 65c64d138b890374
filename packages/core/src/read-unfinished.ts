import { BACKGROUND_CONTEXT, type Context, laneHead, type SessionReader } from "@keelson/session";
import { HarnessFault } from "./fault.ts";
import type { UnfinishedLane } from "./needs.ts";
import { namesUnder, restoreLane } from "./restore.ts";
import { readLaneMarks } from "./restore-timers.ts";
import { addresses } from "./state/addresses.ts";
import { budgetKey } from "./state/background.ts";
import type { LaneState } from "./state/lane-state.ts";
import type { Limits } from "./state/settings.ts";

/**
 * The lanes that have an open operation, a message that waits for its run, a timer or a background subagent, in the
 * shape that `laneNeeds` takes. It reads no history but the response whose calls are open.
 * @throws HarnessFault
 */
export async function* readUnfinishedLanes(
  reader: SessionReader,
  context: Context = BACKGROUND_CONTEXT,
): AsyncIterable<UnfinishedLane> {
  const { open, timersDue } = await readLaneMarks(reader, context);
  const sent = await namesUnder(reader, addresses.sent(""), context);
  const names = new Set([...open, ...timersDue.keys(), ...sent]);
  const lanes = new Map<string, LaneState>();
  for (const name of names) {
    const lane = await restoreLane(reader, name, context);
    if (!lane || (!lane.operation && open.includes(name)))
      throw HarnessFault.corrupt(name, laneHead(name), lane && "names no open operation");
    lanes.set(name, lane);
    // Its report will wake the lane that started it.
    if (lane.operation?.meta.background) names.add(lane.operation.meta.background.lane);
  }
  for (const lane of lanes.values())
    yield {
      ...lane,
      inherited: inheritedLimits(lane, lanes),
      response: await readResponse(reader, lane, context),
    };
}

/** What `capsOf` gives a drive, apart from the run's own limits. */
function inheritedLimits(lane: LaneState, lanes: ReadonlyMap<string, LaneState>): Limits[] {
  const inherited: Limits[] = [];
  const seen = new Set([lane]);
  for (const { operation, budgets } of seen) {
    if (!operation) break;
    const { parent, background, settings } = operation.meta;
    const budget = background
      ? lanes.get(background.lane)?.budgets?.[background.budget]
      : budgets?.[budgetKey(operation)];
    if (operation !== lane.operation) inherited.push(settings.limits);
    if (budget) inherited.push(budget.limits);
    const above = parent && !background && lanes.get(parent.lane);
    if (above) seen.add(above);
  }
  return inherited;
}

async function readResponse(reader: SessionReader, { name, operation }: LaneState, context: Context) {
  if (operation?.state.at !== "tools") return undefined;
  const { responseId } = operation.state.batch;
  const entry = await reader.getEntry(responseId, context);
  if (entry?.type === "message" && entry.message.role === "assistant") return entry.message;
  throw HarnessFault.corrupt(name, responseId, "is not a response");
}
