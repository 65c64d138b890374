// Delivers the delayed messages and the slots that are due. A harness keeps no timer for them: a host, `resume` or a
// caller of `answer` comes here when it is time.
import {
  addresses,
  deliverTimers,
  dueTimers,
  earliest,
  HarnessFault,
  hasMarkedRun,
  readFollowing,
  startMarkedRun,
  timersDueAt,
} from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, type Context, type Session } from "@keelson/session";
import { commit } from "../commit/committer.ts";
import type { LiveLane, Shared } from "../commit/live-lane.ts";
import { nextSlot } from "../input/cron.ts";
import { acquireLane, attached } from "./attach.ts";
import { endDelay } from "./delays.ts";

/** From when `deliverDue` has something to do, on any lane. It reads memory only. */
export function nextTimerAt(harness: { readonly session: Session }): number | undefined {
  return earliest((attached.get(harness.session) as Shared).timersDue.values());
}

/** Delivers what is due on every lane. It begins runs and drives none. */
export async function deliverDue(
  harness: { readonly session: Session },
  context: Context = BACKGROUND_CONTEXT,
): Promise<void> {
  const shared = attached.get(harness.session) as Shared;
  shared.admit(context);
  for (const [name, at] of [...shared.timersDue])
    if (at <= shared.clock.now()) await deliverIfDue(await acquireLane(shared, name, {}, context), context);
}

/** From when a lane has a message to deliver: a timer's, or at once one that a stand-in has left on it. */
export function deliveryAt(lane: LiveLane): number | undefined {
  return canStartMarkedRun(lane) ? 0 : lane.shared.timersDue.get(lane.name);
}

/** Delivers what is due on one lane. If nothing is, it takes no turn on the line. */
export function deliverIfDue(lane: LiveLane, context: Context): Promise<void> | undefined {
  const { timersDue, clock } = lane.shared;
  if ((deliveryAt(lane) ?? Number.POSITIVE_INFINITY) > clock.now()) return undefined;
  return commit(lane, context, async (tx) => {
    // Whoever trusted a wrong mark would come back for ever.
    if (timersDueAt(tx.state) !== timersDue.get(lane.name))
      throw HarnessFault.corrupt(lane.name, addresses.timersMark(lane.name), "does not match its timers");
    if (canStartMarkedRun(lane)) startMarkedRun(tx);
    const nextSlots = new Map<string, number>();
    const due = dueTimers(tx);
    for (const timer of due) {
      if (timer.kind === "schedule") nextSlots.set(timer.key, nextSlot(timer, tx.now));
      else endDelay(tx, timer.sendId);
    }
    deliverTimers(tx, nextSlots, await readFollowing(lane.shared.session, tx.state, due, context));
  });
}

function canStartMarkedRun(lane: LiveLane): boolean {
  return hasMarkedRun(lane) && lane.shared.config.hosting !== "stand-in";
}
