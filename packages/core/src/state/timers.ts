// A timer is a message that a lane is to get later: once, or at each slot of a schedule.
//
// Nothing fires twice or is lost, because a timer is delivered by one commit, which queues its message and removes the
// timer or moves it to its next slot. Every commit also keeps the lane's row in the index at `timersDueAt`. So whoever
// holds the session after a crash finds either the timer and its row, or the message.
//
// Memory holds a lane's schedules, and only the soonest of its delayed messages: as many as could be delivered at once.
// The rest are stored in order of time, and the commit that removes one from memory reads the next in. So opening a
// lane costs the same however many it has.
import type { Attribution, LaneHead, Message, MessageBody } from "@keelson/session";
import type { InboxItem, RunTerms } from "./inbox.ts";

/** Where a timer stands among its lane's. They are kept in this order, so finding one takes no scan. */
export interface TimerPlace {
  /** When it is next due. That is in the past while it waits to be delivered. */
  readonly at: number;
  /** Of the timers for one time, those that were set later have higher ones. */
  readonly seq: number;
}

interface TimerBase extends TimerPlace, Attribution {
  /** Tells it from the lane's other timers. */
  readonly key: string;
  readonly message: Message;
  /** About how much it takes. */
  readonly bytes: number;
}

/** A message that was sent with `notBefore`, and has not been delivered. */
export interface DelayedMessage extends TimerBase, RunTerms, Pick<MessageBody, "clientData"> {
  readonly kind: "delayed";
  /** The id that its entry will have, which `cancelQueued` takes. */
  readonly entryId: string;
  readonly sendId: string;
  readonly whenBusy: "steer" | "followUp";
}

/** A message that is sent at each time that `cron` names. */
export interface Schedule extends TimerBase {
  readonly kind: "schedule";
  readonly name: string;
  readonly cron: string;
  readonly timezone: string;
  /** The run that last took its message. */
  readonly runId?: string;
}

/** A message that a lane is to get later. */
export type Timer = DelayedMessage | Schedule;

/** What a lane's head says of all its timers, those that memory leaves out included. */
export type TimerTally = NonNullable<LaneHead["timers"]>;

/** A change to the timers that a lane's snapshot shows. A schedule that changes is in both lists. */
export interface TimerUpdate {
  readonly added: readonly Timer[];
  readonly removed: readonly Timer[];
  /** How many later delayed messages the snapshot now leaves out, if any. */
  readonly leftOut?: number;
}

/** What decides which of a lane's timers can be delivered. */
interface TimedLane {
  readonly timers?: readonly Timer[];
  readonly timerTally?: TimerTally;
  readonly inbox: readonly InboxItem[];
  readonly operation: { readonly meta: { readonly id: string } } | null;
}

/** Timers fill the inbox only this far, so that a burst of them leaves room for people, who wait behind no more. */
const QUEUED_AT_ONCE = { items: 100, bytes: 16 * 1024 * 1024 };

/** The key of a timer, from a delayed message's entry id or a schedule's name. */
export function timerKey(kind: Timer["kind"], id: string): string {
  return `${kind}/${id}`;
}

/** Soonest first, and for one time in the order in which they were set. */
export function compareTimers(a: TimerPlace, b: TimerPlace): number {
  return a.at - b.at || a.seq - b.seq;
}

/** Whether this many timers are as many as are queued, or delayed in memory, at once. */
export function isFullLoad(items: number, bytes: number): boolean {
  return items >= QUEUED_AT_ONCE.items || bytes >= QUEUED_AT_ONCE.bytes;
}

/** Those of some ordered timers that memory holds. */
export function heldTimers(timers: readonly Timer[]): Timer[] {
  let [items, bytes] = [0, 0];
  return timers.filter((timer) => {
    if (timer.kind === "schedule") return true;
    if (isFullLoad(items, bytes)) return false;
    items++;
    bytes += timer.bytes;
    return true;
  });
}

/** How many of a lane's delayed messages are not in memory, if any. */
export function timersLeftOut({ timers = [], timerTally }: Pick<TimedLane, "timers" | "timerTally">) {
  return (timerTally && timerTally.schedules + timerTally.delayed - timers.length) || undefined;
}

/** Timers after a change, or undefined if none is left. */
export function updateTimers(
  timers: readonly Timer[] = [],
  { added, removed }: TimerUpdate,
): readonly Timer[] | undefined {
  // V8 spreads a frozen array fifty times as fast as it slices one.
  const next = [...timers];
  for (const timer of removed) {
    const index = indexFor(next, timer);
    if (next[index]?.seq === timer.seq) next.splice(index, 1);
  }
  for (const timer of added) next.splice(indexFor(next, timer), 0, timer);
  return next.length > 0 ? Object.freeze(next) : undefined;
}

/** About how much some timers take. */
export function bytesOfTimers(timers: readonly Pick<Timer, "bytes">[]): number {
  return timers.reduce((sum, { bytes }) => sum + bytes, 0);
}

/** The timers that can be delivered once their time has come, soonest first. A schedule waits for its last answer. */
export function* deliverableTimers({ timers, inbox, operation }: TimedLane): Iterable<Timer> {
  if (!timers) return;
  const queued = inbox.filter(({ timer }) => timer !== undefined);
  let items = queued.length;
  let bytes = bytesOfTimers(queued);
  for (const timer of timers) {
    if (isFullLoad(items, bytes)) return;
    if (timer.kind === "schedule") {
      if (operation && timer.runId === operation.meta.id) continue;
      if (queued.some((item) => item.timer === timer.key)) continue;
    }
    items++;
    bytes += timer.bytes;
    yield timer;
  }
}

/** From when a lane has a timer to deliver. It is undefined while time alone would make none deliverable. */
export function timersDueAt(lane: TimedLane | undefined): number | undefined {
  if (!lane?.timers) return undefined;
  const [first] = deliverableTimers(lane);
  return first?.at;
}

/** The index of the first timer that is not before a place. */
function indexFor(timers: readonly Timer[], place: TimerPlace): number {
  let [low, high] = [0, timers.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (compareTimers(timers[middle] as Timer, place) < 0) low = middle + 1;
    else high = middle;
  }
  return low;
}
