import { BACKGROUND_CONTEXT, type Context, laneHead, type SessionReader } from "@keelson/session";
import { HarnessFault } from "./fault.ts";
import type { UnfinishedLane } from "./needs.ts";
import { namesUnder, restoreLane } from "./restore.ts";
import { readLaneMarks } from "./restore-timers.ts";
import { addresses } from "./state/addresses.ts";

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
  for (const name of names) {
    const lane = await restoreLane(reader, name, context);
    if (!lane || (!lane.operation && open.includes(name)))
      throw HarnessFault.corrupt(name, laneHead(name), lane && "names no open operation");
    const { meta, state } = lane.operation ?? {};
    // Its report will wake the lane that started it.
    if (meta?.background) names.add(meta.background.lane);
    if (state?.at !== "tools") {
      yield lane;
      continue;
    }
    const entry = await reader.getEntry(state.batch.responseId, context);
    if (entry?.type !== "message" || entry.message.role !== "assistant")
      throw HarnessFault.corrupt(name, state.batch.responseId, "is not a response");
    yield { ...lane, response: entry.message };
  }
}
