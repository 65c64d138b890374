import type { Schedule } from "@keelson/core";
import { checkName, errorMessage, InvalidInput } from "@keelson/session";
import { Cron } from "croner";
import { TimeZone } from "./time-zone.ts";

/** The times that a schedule names. */
export type Recurrence = Pick<Schedule, "cron" | "timezone">;

const MAX_CRON_CHARS = 1000;
const EXAMPLE = 'Give a minute, an hour, a day, a month and a weekday, as in "0 9 * * MON-FRI".';

/** Gives the cron text with plain spacing, and the zone. @throws InvalidInput */
export function checkRecurrence(text: string, timezone = "UTC"): Recurrence {
  if (checkName(text, "cron").length > MAX_CRON_CHARS)
    throw new InvalidInput(`cron is longer than 1,000 characters. ${EXAMPLE}`);
  // The library would read a text with a colon as one date.
  if (text.includes(":"))
    throw new InvalidInput(
      `cron ${JSON.stringify(text)} is not cron text. ${EXAMPLE} For one time, send with notBefore.`,
    );
  if (!isTimeZone(checkName(timezone, "timezone"))) {
    const zone = JSON.stringify(timezone.slice(0, 100));
    throw new InvalidInput(`The time zone ${zone} is not known. Pass an IANA name, such as "Europe/Paris".`);
  }
  const cron = text.trim().replace(/\s+/g, " ");
  // Some schedulers end with a year. Their "0 9 * * ? *" is daily, and would be hourly here.
  const fields = cron.split(" ").reverse();
  if (fields.some((field, index) => field === "?" && index !== 0 && index !== 2))
    throw new InvalidInput(
      `cron ${JSON.stringify(cron)} has a ? that is not a day or a weekday. A sixth field is the second, in front, and not a year. ${EXAMPLE}`,
    );
  return { cron, timezone };
}

/** The first slot after a time. @throws InvalidInput if the cron text is wrong, or names no such time. */
export function nextSlot({ cron, timezone }: Recurrence, after: number): number {
  // The library keeps an hourly pace through a change of the clocks, but so repeats or skips the times of "30 1,2 * * *".
  const isHourly = /^@hourly$|(^| )(\*|\*\/1|0-23)( \S+){3}$/i.test(cron);
  let at: number | undefined;
  try {
    const times = new Cron(cron, {
      timezone: isHourly ? timezone : "UTC",
      mode: "5-or-6-parts",
      sloppyRanges: true,
    });
    const next = (time: number) => times.nextRun(new Date(time))?.getTime();
    at = isHourly ? next(after) : nextTimeOfDay(next, new TimeZone(timezone), after);
  } catch (cause) {
    const problem = JSON.stringify(errorMessage(cause).replace(/^\w+: /, ""));
    throw new InvalidInput(`cron ${JSON.stringify(cron)} cannot be read: ${problem}. ${EXAMPLE}`, { cause });
  }
  if (at !== undefined) return at;
  throw new InvalidInput(`cron ${JSON.stringify(cron)} names no time to come. Check its day and its month.`);
}

/** Each time of day is one slot, whether the clocks show it once, twice or never. */
function nextTimeOfDay(nextWallTime: (after: number) => number | undefined, zone: TimeZone, after: number) {
  for (let wall = nextWallTime(zone.wallTime(after)); wall !== undefined; wall = nextWallTime(wall)) {
    const at = zone.firstReaches(wall);
    if (at > after) return at;
  }
  return undefined;
}

function isTimeZone(timeZone: string): boolean {
  // Only newer versions of Node know an offset as a zone, and any node of a cluster may have to read this one.
  if (!/^[a-z]/i.test(timeZone)) return false;
  try {
    return !!new TimeZone(timeZone);
  } catch {
    return false;
  }
}
