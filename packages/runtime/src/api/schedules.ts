import type { CommandOf } from "@keelson/core";
import { addresses, findSchedule, removeSchedule, setSchedule, timerKey } from "@keelson/core/internal";
import { type Context, checkAttribution, checkName, checkOptions, toPromptMessage } from "@keelson/session";
import { commitDurably, type Transaction } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { checkRecurrence, nextSlot } from "../input/cron.ts";
import { fingerprint, messageFingerprint } from "../input/fingerprint.ts";
import { loadLane } from "./attach.ts";

/** A clock that is set back by less than this repeats no slot. By more, it is taken to have been wrong. */
const SET_BACK_MS = 86_400_000;

/** What `schedule` takes. */
export type ScheduleOptions = Omit<CommandOf<"schedule">, "kind" | "name" | "lane">;

/** A schedule that was durably stored. */
export interface ScheduleReceipt {
  readonly name: string;
  /** The time of its next slot. That is in the past if a slot was missed and has yet to fire. */
  readonly nextAt: number;
}

/** Gives a lane a schedule, in place of the session's of that name. The same schedule again writes nothing. */
export function schedule(
  lane: LiveLane,
  name: string,
  options: ScheduleOptions,
  context: Context,
): Promise<ScheduleReceipt> {
  checkName(name, "A schedule's name");
  checkOptions(options, "schedule", ["cron", "timezone", "message", "actor", "metadata"]);
  const who = checkAttribution(options);
  const { cron, timezone } = checkRecurrence(options.cron, options.timezone);
  const message = toPromptMessage(options.message, lane.shared.clock.now());
  return commitDurably(lane, context, async (tx) => {
    const at = nextSlot({ cron, timezone }, tx.now);
    const old = findSchedule(tx.state, timerKey("schedule", name));
    const latestKept = nextSlot({ cron, timezone }, tx.now + SET_BACK_MS);
    const isSame =
      old?.cron === cron &&
      old.timezone === timezone &&
      old.at <= latestKept &&
      messageFingerprint(old) === messageFingerprint({ message, ...who }) &&
      fingerprint([old.metadata]) === fingerprint([who.metadata]);
    if (isSame) return { name, nextAt: old.at };
    const holder = await holderOf(tx, name, context);
    return {
      name,
      nextAt: setSchedule(tx, { name, cron, timezone, message, at, ...who }, holder, latestKept),
    };
  });
}

/** Removes the session's schedule of this name, whichever lane has it. */
export function unschedule(
  lane: LiveLane,
  name: string,
  context: Context,
): Promise<{ readonly removed: boolean }> {
  checkName(name, "A schedule's name");
  return commitDurably(lane, context, async (tx) => {
    const holder = await holderOf(tx, name, context);
    if (holder) removeSchedule(holder, name);
    return { removed: holder !== undefined };
  });
}

/** The draft of the lane that has the schedule of this name. */
async function holderOf(tx: Transaction, name: string, context: Context) {
  const { shared } = tx.lane;
  const laneName = await shared.session.getValue(addresses.scheduleLane(name), context);
  const holder = laneName === undefined ? undefined : await loadLane(shared, laneName, context);
  return holder && tx.on(holder);
}
