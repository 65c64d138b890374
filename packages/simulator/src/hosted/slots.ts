import { type Change, laneIn } from "../session/records.ts";
import type { Run } from "../session/run.ts";

/** The seconds of a run at which each schedule has its slots. The next are a year later, so nobody has to end one. */
const SLOTS = [[1], [1, 2, 3], [2, 4, 7], [3, 20]] as const;
const cronOf = (seconds: readonly number[]) => `${seconds} 0 0 1 1 *`;

export const CRONS = SLOTS.map(cronOf) as [string, ...string[]];

export const scheduleKey = (
  lane: string,
  { name, cron, actor }: { name: string; cron: string; actor?: string },
) => JSON.stringify([lane, name, cron, actor]);

/** A schedule that is set, or has fired, waits for the first slot that is still to come. So missed ones fire as one. */
export function checkSlots({ world }: Run, changes: readonly Change[], askedFor: ReadonlySet<string>) {
  for (const { name, key, before, after } of changes) {
    if (name !== "timer" || after?.kind !== "schedule") continue;
    const asked = scheduleKey(laneIn(key), after);
    world.check("a command is applied as it was given", askedFor.has(asked), asked);
    // One that is set again, on any lane, keeps its slot.
    if (changes.some((other) => other.name === "timer" && other.before?.at === after.at)) continue;
    const year = new Date(world.now).getUTCFullYear();
    const seconds = SLOTS[CRONS.indexOf(after.cron)] ?? [];
    const slots = [year, year + 1].flatMap((each) =>
      seconds.map((second) => Date.UTC(each, 0, 1, 0, 0, second)),
    );
    const skips = slots.some((at) => at > world.now && at < after.at);
    // It was decided a little before it was stored, so its slot may have come since. But it never goes back.
    const goesBack = before?.kind === "schedule" && before.cron === after.cron && after.at < before.at;
    const holds = slots.includes(after.at) && !skips && !goesBack;
    world.check("a schedule waits for its next slot", holds, `${after.name} waits for ${after.at}`);
  }
}
