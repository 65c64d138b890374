// Where timers meet the inbox. A message that a timer delivers is a sent message from then on.
import { attributionOf, write } from "@keelson/session";
import { addresses } from "../state/addresses.ts";
import type { InboxItem } from "../state/inbox.ts";
import { deliverableTimers, type Timer, timerKey } from "../state/timers.ts";
import { beginRunForSent } from "./begin.ts";
import type { Draft } from "./draft.ts";
import { queueItems, withdrawItem } from "./inbox.ts";
import { changeTimers, findSchedule } from "./timers.ts";

/** The timers of a lane that can be delivered now. */
export function dueTimers({ state, now }: Draft): Timer[] {
  return [...deliverableTimers(state)].filter(({ at }) => at <= now);
}

/**
 * Queues the messages of the timers that are due, and begins their run if the lane is idle.
 * @param nextSlots By key, the first slot after now of each schedule that is due. So all that it has missed fire as one.
 * @param following From `readFollowing`.
 */
export function deliverTimers(
  draft: Draft,
  nextSlots: ReadonlyMap<string, number>,
  following: readonly Timer[] = [],
): void {
  const due = dueTimers(draft);
  if (due.length === 0) return;
  const added = due.flatMap((timer) => {
    const at = nextSlots.get(timer.key);
    return at === undefined ? [] : { ...timer, at };
  });
  changeTimers(draft, { added, removed: due, following });
  for (const timer of due) {
    if (timer.kind === "delayed")
      draft.write(
        write.set(addresses.send(timer.sendId), { lane: draft.state.name, entryId: timer.entryId }),
      );
  }
  queueItems(
    draft,
    due.map((timer) => itemOf(draft, timer)),
  );
  if (!draft.state.operation) beginRunForSent(draft);
}

/** Removes a lane's schedule, and its last message too if no run has taken that. */
export function removeSchedule(draft: Draft, name: string): void {
  const key = timerKey("schedule", name);
  const schedule = findSchedule(draft.state, key);
  if (schedule) changeTimers(draft, { removed: [schedule] });
  draft.write(write.delete(addresses.scheduleLane(name)));
  const queued = draft.state.inbox.find(({ timer }) => timer === key);
  if (queued) withdrawItem(draft, queued, undefined);
}

function itemOf(draft: Draft, timer: Timer): InboxItem {
  const { key, bytes, message } = timer;
  const body = { type: "message", message, ...attributionOf(timer) } as const;
  if (timer.kind === "delayed") {
    const { entryId, sendId, whenBusy, outputSchema, limits, afterId, clientData } = timer;
    return {
      entryId,
      kind: whenBusy,
      body: { ...body, clientData },
      bytes,
      sendId,
      outputSchema,
      limits,
      afterId,
      timer: key,
    };
  }
  const entryId = draft.newId();
  const slot = { ...body, message: { ...message, timestamp: draft.now } };
  return { entryId, kind: "followUp", body: slot, bytes, sendId: entryId, timer: key };
}
