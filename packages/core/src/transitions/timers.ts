// Sets and removes a lane's timers. `deliver.ts` turns those that are due into messages.
import { frozen, InvalidInput, jsonSize, write } from "@keelson/session";
import { addresses, type SendRecord } from "../state/addresses.ts";
import { type InboxItem, isScheduled } from "../state/inbox.ts";
import type { LaneState } from "../state/lane-state.ts";
import {
  type DelayedMessage,
  type Schedule,
  type Timer,
  type TimerUpdate,
  timerKey,
  updateTimers,
} from "../state/timers.ts";
import type { Draft } from "./draft.ts";
import { refuseFiles } from "./room.ts";

const MAX_BYTES = 128 * 1024 * 1024;
const LIMITS = {
  delayed: { count: 10_000, what: "10,000 delayed messages", next: "Cancel some, or use another session." },
  schedule: { count: 1000, what: "1,000 schedules", next: "Unschedule some, or use another session." },
};

/**
 * Keeps a message under a new id until its time.
 * @param fingerprint Of the message, to compare a repeat with.
 */
export function delayMessage(
  draft: Draft,
  sent: Pick<DelayedMessage, "sendId" | "at" | "message" | "whenBusy" | "outputSchema">,
  fingerprint: string,
): SendRecord {
  const entryId = draft.newId();
  addTimer(draft, {
    kind: "delayed",
    key: timerKey("delayed", entryId),
    entryId,
    ...sent,
    bytes: jsonSize(sent),
  });
  const record = { lane: draft.state.name, entryId, fingerprint };
  draft.write(write.set(addresses.send(sent.sendId), record));
  return record;
}

/** Takes a delayed message back. */
export function withdrawDelayed(draft: Draft, timer: DelayedMessage, fingerprint: string): void {
  const { sendId, entryId, key } = timer;
  const record = { lane: draft.state.name, entryId, cancelled: true, fingerprint };
  draft.write(write.set(addresses.send(sendId), record));
  changeTimers(draft, { removed: [key] });
}

/** A lane's schedule of this name. */
export function findSchedule({ timers }: LaneState, name: string): Schedule | undefined {
  return timers?.find((timer): timer is Schedule => timer.kind === "schedule" && timer.name === name);
}

/**
 * Gives a lane a schedule, in place of the session's of that name. If both name the same times, the new one keeps the
 * slot that the old one was waiting for, even a missed one.
 * @param asked Its `at` is its first slot from now.
 * @param holder The lane that has the old one.
 */
export function setSchedule(
  draft: Draft,
  asked: Pick<Schedule, "name" | "cron" | "timezone" | "message" | "at">,
  holder = draft,
): Schedule {
  const { name, cron, timezone } = asked;
  const key = timerKey("schedule", name);
  const old = findSchedule(holder.state, name);
  const at = old?.cron === cron && old.timezone === timezone ? old.at : asked.at;
  const schedule: Schedule = {
    kind: "schedule",
    key,
    ...asked,
    at,
    bytes: jsonSize(asked),
    runId: old?.runId,
  };
  if (holder !== draft) changeTimers(holder, { removed: [key] });
  addTimer(draft, schedule);
  draft.write(write.set(addresses.scheduleLane(name), draft.state.name));
  return schedule;
}

/** The open run has taken this item. If it is a schedule's, that has no next slot until the run ends. */
export function noteRunOfSlot(draft: Draft, item: InboxItem): void {
  const schedule = isScheduled(item) && draft.state.timers?.find(({ key }) => key === item.timer);
  if (schedule && schedule.kind === "schedule")
    changeTimers(draft, { set: [{ ...schedule, runId: draft.operation.meta.id }] });
}

/** The one way in which timers change. Each is a value of its own, so a change writes and tells only what it touches. */
export function changeTimers(draft: Draft, { set = [], removed = [] }: Partial<TimerUpdate>): void {
  const { name: lane, timers } = draft.state;
  const update = frozen({ set, removed });
  for (const key of update.removed) draft.write(write.delete(addresses.timer(lane, key)));
  for (const timer of update.set) draft.write(write.set(addresses.timer(lane, timer.key), timer));
  draft.change({ timers: updateTimers(timers, update) });
  draft.emit({ type: "timer_update", ...update });
}

/** @throws InvalidInput if the lane has no room for it, or its model cannot be sent the message. */
function addTimer(draft: Draft, timer: Timer): void {
  refuseFiles(draft, timer.message);
  changeTimers(draft, { set: [timer] });
  let [count, bytes] = [0, 0];
  for (const other of draft.state.timers ?? []) {
    if (other.kind === timer.kind) count++;
    bytes += other.bytes;
  }
  const { what, next, count: maxCount } = LIMITS[timer.kind];
  if (count <= maxCount && bytes <= MAX_BYTES) return;
  const limit = count > maxCount ? what : "128 MiB of delayed messages and schedules";
  throw new InvalidInput(`Lane ${JSON.stringify(draft.state.name)} can hold no more than ${limit}. ${next}`);
}
