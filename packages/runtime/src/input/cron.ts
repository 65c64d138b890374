import type { Schedule } from "@keelson/core";
import { checkName, errorMessage, InvalidInput } from "@keelson/session";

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
  return { cron: text.trim().replace(/\s+/g, " "), timezone };
}

/** Most programs have no schedule, so they do not load it. */
let library: Promise<typeof import("croner")> | undefined;

/** The first slot after a time. @throws InvalidInput if the cron text is wrong, or names no such time. */
export async function nextSlot({ cron, timezone }: Recurrence, after: number): Promise<number> {
  library ??= import("croner");
  const { Cron } = await library;
  let next: Date | null;
  try {
    next = new Cron(cron, { timezone, mode: "5-or-6-parts" }).nextRun(new Date(after));
  } catch (cause) {
    const problem = JSON.stringify(errorMessage(cause).replace(/^\w+: /, ""));
    throw new InvalidInput(`cron ${JSON.stringify(cron)} cannot be read: ${problem}. ${EXAMPLE}`, { cause });
  }
  if (next) return next.getTime();
  throw new InvalidInput(`cron ${JSON.stringify(cron)} names no time to come. Check its day and its month.`);
}

function isTimeZone(timeZone: string): boolean {
  // Only newer versions of Node know an offset as a zone, and any node of a cluster may have to read this one.
  if (!/^[a-z]/i.test(timeZone)) return false;
  try {
    return !!new Intl.DateTimeFormat("en", { timeZone });
  } catch {
    return false;
  }
}
