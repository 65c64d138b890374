// Reads timers back, and the marks that say which lanes have work.
import {
  BACKGROUND_CONTEXT,
  type Context,
  laneHead,
  type SessionReader,
  type ValueAddress,
  type Write,
  write,
} from "@keelson/session";
import { HarnessFault } from "./fault.ts";
import { addresses, timerAddress } from "./state/addresses.ts";
import type { LaneState } from "./state/lane-state.ts";
import {
  compareTimers,
  type DelayedMessage,
  isFullLoad,
  type Timer,
  type TimerTally,
  timersLeftOut,
} from "./state/timers.ts";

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
 * All of a lane's delayed messages and schedules, soonest first.
 * @throws HarnessFault if one is missing or damaged.
 */
export async function readTimers(
  reader: SessionReader,
  lane: string,
  context: Context = BACKGROUND_CONTEXT,
): Promise<Timer[]> {
  const tally = (await reader.getValue(laneHead(lane), context))?.timers;
  return tally ? restoreTimers(reader, lane, tally, context, () => false) : [];
}

/** The timers that memory holds of a lane. */
export async function restoreTimers(
  reader: SessionReader,
  lane: string,
  tally: TimerTally,
  context: Context,
  isEnough = isFullLoad,
): Promise<Timer[]> {
  const timers: Timer[] = await readDelayed(reader, lane, tally, context, [], isEnough);
  for await (const schedule of walkTimers(reader, lane, tally, "schedules", context)) timers.push(schedule);
  return timers.sort(compareTimers);
}

/** The delayed messages that come into memory once some timers are removed. */
export async function readFollowing(
  reader: SessionReader,
  state: LaneState,
  removed: readonly Timer[],
  context: Context,
): Promise<Timer[]> {
  const held = new Set(state.timers?.map(({ key }) => key));
  const makesRoom = removed.some(({ kind, key }) => kind === "delayed" && held.has(key));
  if (!makesRoom || !timersLeftOut(state)) return [];
  const soonest = await readDelayed(reader, state.name, state.timerTally as TimerTally, context, removed);
  return soonest.filter(({ key }) => !held.has(key));
}

/** A lane's delayed message with this entry id, if it has one. */
export async function findDelayed(
  reader: SessionReader,
  { name, timerTally }: LaneState,
  entryId: string,
  context: Context,
): Promise<DelayedMessage | undefined> {
  if (!timerTally?.queueId) return undefined;
  const place = await reader.getValue(addresses.delayedPlace(name, entryId), context);
  return place && reader.getValue(addresses.delayed(timerTally.queueId, place), context);
}

async function readDelayed(
  reader: SessionReader,
  lane: string,
  tally: TimerTally,
  context: Context,
  except: readonly Timer[],
  isEnough = isFullLoad,
): Promise<Timer[]> {
  const skipped = new Set(except.map(({ key }) => key));
  const found: Timer[] = [];
  let bytes = 0;
  for await (const timer of walkTimers(reader, lane, tally, "delayed", context)) {
    if (skipped.has(timer.key)) continue;
    bytes += timer.bytes;
    if (isEnough(found.push(timer), bytes)) break;
  }
  return found;
}

async function* walkTimers(
  reader: SessionReader,
  lane: string,
  tally: TimerTally,
  kind: "delayed" | "schedules",
  context: Context,
): AsyncIterable<Timer> {
  if (tally[kind] === 0) return;
  const prefix: ValueAddress<unknown> =
    kind === "delayed" ? addresses.delayed(tally.queueId as string) : addresses.schedule(lane);
  let count = 0;
  for await (const { key, value } of reader.walkValues(prefix, context)) {
    const timer = value as Timer;
    if (!isWhole(timer) || key !== timerAddress(lane, tally, timer).key)
      throw HarnessFault.corrupt(lane, { ...prefix, key }, "is not a timer");
    count++;
    yield timer;
  }
  if (count !== tally[kind])
    throw HarnessFault.corrupt(lane, prefix, `holds ${count} of its ${tally[kind]} timers`);
}

function isWhole(timer: Timer | undefined): boolean {
  if (!timer?.message || ![timer.at, timer.seq, timer.bytes].every(Number.isFinite)) return false;
  if (timer.kind === "delayed") return !!(timer.entryId && timer.sendId && timer.whenBusy);
  return timer.kind === "schedule" && !!(timer.name && timer.cron && timer.timezone);
}
