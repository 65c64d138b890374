// Reads timers back, and the marks that say which lanes have work.
import { BACKGROUND_CONTEXT, type Context, type SessionReader, type Write, write } from "@keelson/session";
import { HarnessFault } from "./fault.ts";
import { addresses } from "./state/addresses.ts";
import { compareTimers, type Timer } from "./state/timers.ts";

/** Which lanes of a session have work. */
export interface LaneMarks {
  /** Those with an open operation. */
  readonly open: readonly string[];
  /** Those with a timer to deliver, and from when. */
  readonly timersDue: ReadonlyMap<string, number>;
}

/** Reads both kinds of mark in one scan, so that timers add nothing to the cost of opening a session. */
export async function readLaneMarks(
  reader: SessionReader,
  context: Context = BACKGROUND_CONTEXT,
): Promise<LaneMarks> {
  const [pending, timers] = [addresses.pending(""), addresses.timersMark("")];
  const open: string[] = [];
  const timersDue = new Map<string, number>();
  for (const { key, value } of await reader.scanValues({ ...timers, key: "lane" }, context)) {
    if (key.startsWith(pending.key)) open.push(key.slice(pending.key.length));
    else if (key.startsWith(timers.key)) timersDue.set(key.slice(timers.key.length), value);
  }
  return { open, timersDue };
}

/** The writes that give a session's timers their rows in the index again, after those were dropped. */
export async function timerRows(reader: SessionReader): Promise<Write[]> {
  const { timersDue } = await readLaneMarks(reader);
  return [...timersDue].map(([lane, at]) => write.set(addresses.timersDue(at, lane), at));
}

/**
 * A lane's delayed messages and schedules, soonest first.
 * @param count How many its head says that it has.
 * @throws HarnessFault if one is missing or damaged.
 */
export async function readTimers(
  reader: SessionReader,
  lane: string,
  context: Context = BACKGROUND_CONTEXT,
  count = 0,
): Promise<Timer[]> {
  const prefix = addresses.timer(lane);
  const found: Timer[] = [];
  for await (const { key, value: timer } of reader.walkValues(prefix, context)) {
    if (!isWhole(timer) || key !== prefix.key + timer.key)
      throw HarnessFault.corrupt(lane, { ...prefix, key }, "is not a timer");
    found.push(timer);
  }
  if (found.length < count)
    throw HarnessFault.corrupt(lane, prefix, `holds ${found.length} of its ${count} timers`);
  return found.sort(compareTimers);
}

function isWhole(timer: Timer | undefined): boolean {
  if (!timer?.message || ![timer.at, timer.seq, timer.bytes].every(Number.isFinite)) return false;
  if (timer.kind === "delayed") return !!(timer.entryId && timer.sendId && timer.whenBusy);
  return timer.kind === "schedule" && !!(timer.name && timer.cron && timer.timezone);
}
