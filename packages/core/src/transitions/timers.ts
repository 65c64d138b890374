// Sets and removes a lane's timers. `deliver.ts` turns those that are due into messages.
import { type Attribution, frozen, InvalidInput, jsonSize, write } from "@keelson/session";
import { addresses, type SendRecord, timerAddress } from "../state/addresses.ts";
import { type InboxItem, isScheduled, type RunTerms } from "../state/inbox.ts";
import type { LaneState } from "../state/lane-state.ts";
import {
  bytesOfTimers,
  type DelayedMessage,
  heldTimers,
  type Schedule,
  type Timer,
  type TimerTally,
  timerKey,
  timersLeftOut,
  updateTimers,
} from "../state/timers.ts";
import { upcomingTimerRow } from "../state/upcoming.ts";
import type { Draft } from "./draft.ts";
import { refuseFiles } from "./room.ts";

const MAX_DELAYED = { count: 20_000, bytes: 128 * 1024 * 1024 };
/** Memory holds all of these. */
const MAX_SCHEDULES = { count: 1000, bytes: 16 * 1024 * 1024 };

const NO_TIMERS: TimerTally = { schedules: 0, delayed: 0, delayedBytes: 0, lastSeq: 0 };

/** A timer that is about to be stored, which gives it its `seq`. */
type NewTimer = Omit<DelayedMessage, "seq"> | Omit<Schedule, "seq">;

interface TimerChange {
  readonly added?: readonly NewTimer[];
  readonly removed?: readonly Timer[];
  /** The stored ones that take the place in memory of those that are removed. */
  readonly following?: readonly Timer[];
}

/**
 * Keeps a message under a new id until its time.
 * @param fingerprint Of the message, to compare a repeat with.
 */
export function delayMessage(
  draft: Draft,
  sent: Pick<DelayedMessage, "sendId" | "at" | "message" | "whenBusy"> & Attribution & RunTerms,
  fingerprint: string,
): SendRecord {
  const bytes = jsonSize(sent);
  const { delayed, delayedBytes } = draft.state.timerTally ?? NO_TIMERS;
  refuseFiles(draft, sent.message);
  if (delayed >= MAX_DELAYED.count || delayedBytes + bytes > MAX_DELAYED.bytes)
    throw full(draft, "20,000 delayed messages, or 128 MiB of them");
  const entryId = draft.newId();
  changeTimers(draft, {
    added: [{ kind: "delayed", key: timerKey("delayed", entryId), entryId, ...sent, bytes }],
  });
  const record = { lane: draft.state.name, entryId, fingerprint, delayed: true } as const;
  draft.write(write.set(addresses.send(sent.sendId), record));
  return record;
}

/**
 * Takes a delayed message back.
 * @param following From `readFollowing`.
 */
export function withdrawDelayed(
  draft: Draft,
  timer: DelayedMessage,
  fingerprint: string,
  following: readonly Timer[] = [],
): void {
  const { sendId, entryId } = timer;
  const record = { lane: draft.state.name, entryId, cancelled: true, fingerprint };
  draft.write(write.set(addresses.send(sendId), record));
  changeTimers(draft, { removed: [timer], following });
}

/** A lane's schedule with this key. */
export function findSchedule({ timers = [] }: LaneState, key: string): Schedule | undefined {
  for (const timer of timers) if (timer.kind === "schedule" && timer.key === key) return timer;
  return undefined;
}

/**
 * Gives a lane a schedule, in place of the session's of that name. If both name the same times, the new one keeps the
 * slot that the old one was waiting for, even a missed one.
 * @param asked Its `at` is its first slot from now.
 * @param holder The lane that has the old one.
 * @param latestKept A later slot than this is not kept: it was worked out by a clock that was far ahead.
 * @returns The time of its next slot.
 */
export function setSchedule(
  draft: Draft,
  asked: Pick<Schedule, "name" | "cron" | "timezone" | "message" | "at"> & Attribution,
  holder = draft,
  latestKept = Number.POSITIVE_INFINITY,
): number {
  const { name, cron, timezone } = asked;
  const key = timerKey("schedule", name);
  const old = findSchedule(holder.state, key);
  if (old) changeTimers(holder, { removed: [old] });
  const bytes = jsonSize(asked);
  const others = draft.state.timers?.filter(({ kind }) => kind === "schedule") ?? [];
  refuseFiles(draft, asked.message);
  if (others.length >= MAX_SCHEDULES.count || bytesOfTimers(others) + bytes > MAX_SCHEDULES.bytes)
    throw full(draft, "1,000 schedules, or 16 MiB of them");
  draft.write(write.set(addresses.scheduleLane(name), draft.state.name));
  const at = old?.cron === cron && old.timezone === timezone && old.at <= latestKept ? old.at : asked.at;
  changeTimers(draft, { added: [{ kind: "schedule", key, ...asked, at, bytes, runId: old?.runId }] });
  return at;
}

/** The open run has taken this item. If it is a schedule's, that has no next slot until the run ends. */
export function noteRunOfSlot(draft: Draft, item: InboxItem): void {
  const schedule = isScheduled(item) && findSchedule(draft.state, item.timer as string);
  if (schedule)
    changeTimers(draft, { removed: [schedule], added: [{ ...schedule, runId: draft.operation.meta.id }] });
}

/**
 * The one way in which timers change. Each is a value of its own, so a change writes and tells only what it touches.
 */
export function changeTimers(draft: Draft, { added = [], removed = [], following = [] }: TimerChange): void {
  const { name: lane, timers: before = [] } = draft.state;
  const tally = { ...(draft.state.timerTally ?? NO_TIMERS) };
  const count = (timer: Timer, sign: 1 | -1) => {
    tally[timer.kind === "schedule" ? "schedules" : "delayed"] += sign;
    if (timer.kind === "delayed") tally.delayedBytes += sign * timer.bytes;
  };
  for (const timer of removed) {
    count(timer, -1);
    draft.write(write.delete(timerAddress(lane, tally, timer)));
    draft.write(write.delete(upcomingTimerRow(lane, timer)));
    if (timer.kind === "delayed") draft.write(write.delete(addresses.delayedPlace(lane, timer.entryId)));
  }
  const placed = added.map((unplaced) => {
    const timer = frozen({ ...unplaced, seq: ++tally.lastSeq });
    count(timer, 1);
    if (timer.kind === "delayed") {
      tally.queueId ??= timer.entryId;
      draft.write(write.set(addresses.delayedPlace(lane, timer.entryId), { at: timer.at, seq: timer.seq }));
    }
    const address = timerAddress(lane, tally, timer);
    draft.write(write.set(address, timer));
    draft.write(write.set(upcomingTimerRow(lane, timer), { lane, timer: address.key }));
    return timer;
  });
  const timers = heldTimers(updateTimers(before, { added: [...placed, ...following], removed }) ?? []);
  draft.change(
    timers.length > 0
      ? { timers: Object.freeze(timers), timerTally: tally }
      : { timers: undefined, timerTally: undefined },
  );
  const leftOut = timersLeftOut(draft.state);
  draft.emitLazily("timer_update", () => ({
    type: "timer_update",
    added: without(timers, before),
    removed: without(before, timers),
    leftOut,
  }));
}

function without(timers: readonly Timer[], others: readonly Timer[]): Timer[] {
  const unwanted = new Set(others);
  return timers.filter((timer) => !unwanted.has(timer));
}

function full({ state }: Draft, limit: string): InvalidInput {
  return new InvalidInput(
    `Lane ${JSON.stringify(state.name)} can hold no more than ${limit}. Remove some, or use another session.`,
  );
}
