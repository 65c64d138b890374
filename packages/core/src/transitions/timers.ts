// Sets and removes a lane's timers. `deliver.ts` turns those that are due into messages.
import { frozen, InvalidInput, jsonSize, write } from "@keelson/session";
import { addresses, type SendRecord } from "../state/addresses.ts";
import { type InboxItem, isScheduled } from "../state/inbox.ts";
import type { LaneState } from "../state/lane-state.ts";
import {
  bytesOfTimers,
  type DelayedMessage,
  type Schedule,
  type Timer,
  timerKey,
  updateTimers,
} from "../state/timers.ts";
import type { Draft } from "./draft.ts";
import { refuseFiles } from "./room.ts";

const MAX_BYTES = 128 * 1024 * 1024;
const MAX_TIMERS = 20_000;
const MAX_SCHEDULES = 1000;

/** A timer that is about to be stored, which gives it its `seq`. */
export type NewTimer = Omit<DelayedMessage, "seq"> | Omit<Schedule, "seq">;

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
  const key = timerKey("delayed", entryId);
  const { at, seq } = addTimer(draft, { kind: "delayed", key, entryId, ...sent, bytes: jsonSize(sent) });
  const record = { lane: draft.state.name, entryId, fingerprint, timer: { at, seq } };
  draft.write(write.set(addresses.send(sent.sendId), record));
  return record;
}

/** Takes a delayed message back. */
export function withdrawDelayed(draft: Draft, timer: DelayedMessage, fingerprint: string): void {
  const { sendId, entryId } = timer;
  const record = { lane: draft.state.name, entryId, cancelled: true, fingerprint };
  draft.write(write.set(addresses.send(sendId), record));
  changeTimers(draft, { removed: [timer] });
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
 */
export function setSchedule(
  draft: Draft,
  asked: Pick<Schedule, "name" | "cron" | "timezone" | "message" | "at">,
  holder = draft,
  latestKept = Number.POSITIVE_INFINITY,
): Timer {
  const { name, cron, timezone } = asked;
  const key = timerKey("schedule", name);
  const old = findSchedule(holder.state, key);
  if (old) changeTimers(holder, { removed: [old] });
  let count = 0;
  for (const { kind } of draft.state.timers ?? []) if (kind === "schedule") count++;
  if (count >= MAX_SCHEDULES) throw full(draft, "1,000 schedules");
  draft.write(write.set(addresses.scheduleLane(name), draft.state.name));
  const at = old?.cron === cron && old.timezone === timezone && old.at <= latestKept ? old.at : asked.at;
  return addTimer(draft, { kind: "schedule", key, ...asked, at, bytes: jsonSize(asked), runId: old?.runId });
}

/** The open run has taken this item. If it is a schedule's, that has no next slot until the run ends. */
export function noteRunOfSlot(draft: Draft, item: InboxItem): void {
  const schedule = isScheduled(item) && findSchedule(draft.state, item.timer as string);
  if (schedule)
    changeTimers(draft, { removed: [schedule], added: [{ ...schedule, runId: draft.operation.meta.id }] });
}

/**
 * The one way in which timers change. Each is a value of its own, so a change writes and tells only what it touches.
 * @returns The timers that it added.
 */
export function changeTimers(
  draft: Draft,
  change: { readonly added?: readonly NewTimer[]; readonly removed?: readonly Timer[] },
): readonly Timer[] {
  const { name: lane, timerBytes = 0 } = draft.state;
  const { removed = [] } = change;
  for (const { key } of removed) draft.write(write.delete(addresses.timer(lane, key)));
  const added = (change.added ?? []).map((unplaced) => {
    const timer = frozen({ ...unplaced, seq: draft.plan.around.lastSeq + draft.plan.writes.length + 1 });
    draft.write(write.set(addresses.timer(lane, timer.key), timer));
    return timer;
  });
  const timers = updateTimers(draft.state.timers, { added, removed });
  draft.change({ timers, timerBytes: timers && timerBytes + bytesOfTimers(added) - bytesOfTimers(removed) });
  draft.emit({ type: "timer_update", added, removed });
  return added;
}

/** @throws InvalidInput if the lane has no room for it, or its model cannot be sent the message. */
function addTimer(draft: Draft, timer: NewTimer): Timer {
  refuseFiles(draft, timer.message);
  const { timers = [], timerBytes = 0 } = draft.state;
  if (timers.length >= MAX_TIMERS || timerBytes + timer.bytes > MAX_BYTES)
    throw full(draft, "20,000 delayed messages and schedules, or 128 MiB of them");
  return changeTimers(draft, { added: [timer] })[0] as Timer;
}

function full({ state }: Draft, limit: string): InvalidInput {
  return new InvalidInput(
    `Lane ${JSON.stringify(state.name)} can hold no more than ${limit}. Remove some, or use another session.`,
  );
}
