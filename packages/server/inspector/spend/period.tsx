// Periods are whole UTC days or hours, as the store's sums are. So no bar but the last stands for less than the others.
import { Choice, Field, setFilters } from "../filters.tsx";
import { DAY_MS, HOUR_MS } from "../format.ts";
import type { Route } from "../route.ts";

const DEFAULT_PERIOD = "30d";
const MAX_DAYS = 366;
const BY_HOUR_UP_TO_DAYS = 3;
const PERIODS = {
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
  "90d": "Last 90 days",
  month: "This month",
  "last-month": "Last month",
  between: "Between…",
};

/** A stretch of time, and the days or hours that it has. */
export interface Period {
  readonly since: number;
  readonly until: number;
  readonly per: "day" | "hour";
  readonly starts: readonly number[];
}

/** The period that a route names, or a sentence that says why it names none. */
export function readPeriod(route: Route): Period | string {
  const [since, until] = boundsOf(route, new Date());
  if (Number.isNaN(since + until)) return "Choose a period, or its first and last days.";
  if (since >= until) return "The first day is after the last. Choose an earlier one.";
  if (until - since > MAX_DAYS * DAY_MS)
    return `A chart has at most ${MAX_DAYS} days. Choose fewer, or run keelson spend.`;
  const per = until - since <= BY_HOUR_UP_TO_DAYS * DAY_MS ? "hour" : "day";
  const step = per === "hour" ? HOUR_MS : DAY_MS;
  const starts = Array.from({ length: (until - since) / step }, (_, index) => since + index * step);
  return { since, until, per, starts };
}

function boundsOf({ period = DEFAULT_PERIOD, from, to }: Route, now: Date): [since: number, until: number] {
  const endOf = (step: number) => (Math.floor(now.getTime() / step) + 1) * step;
  const month = (offset: number) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + offset);
  const midnight = (day: string | undefined) => Date.parse(`${day}T00:00Z`);
  if (period === "24h") return [endOf(HOUR_MS) - DAY_MS, endOf(HOUR_MS)];
  if (period === "month") return [month(0), endOf(DAY_MS)];
  if (period === "last-month") return [month(-1), month(0)];
  if (period === "between") return [midnight(from), midnight(to) + DAY_MS];
  return [endOf(DAY_MS) - Number(/^(\d+)d$/.exec(period)?.[1]) * DAY_MS, endOf(DAY_MS)];
}

/** The fields that choose a period. */
export function PeriodFields({ route }: { route: Route }) {
  const pick = (period: string) => {
    const dayOf = (daysAgo: number) =>
      period === "between" ? new Date(Date.now() - daysAgo * DAY_MS).toISOString().slice(0, 10) : "";
    setFilters({ period, from: dayOf(6), to: dayOf(0) });
  };
  const dayField = (label: string, name: "from" | "to") => (
    <Field label={label} type="date" value={route[name]} onPick={(day) => setFilters({ [name]: day })} />
  );
  return (
    <>
      <Choice label="Period" choices={PERIODS} value={route.period ?? DEFAULT_PERIOD} onPick={pick} />
      {route.period === "between" && dayField("First day (UTC)", "from")}
      {route.period === "between" && dayField("Last day (UTC)", "to")}
    </>
  );
}

const inUtc = (options: Intl.DateTimeFormatOptions) =>
  new Intl.DateTimeFormat(undefined, { ...options, timeZone: "UTC", hourCycle: "h23" }).format;
const DAY = { month: "short", day: "numeric" } as const;
const HOUR = { hour: "2-digit", minute: "2-digit" } as const;
const [shortDay, shortHour] = [inUtc(DAY), inUtc(HOUR)];

/** The day or the hour that starts at a time, in full. */
export const NAME_OF = { day: inUtc({ ...DAY, year: "numeric" }), hour: inUtc({ ...DAY, ...HOUR }) };

/** The same under an axis, where midnight shows its day. */
export function tickOf(start: number): string {
  return (start % DAY_MS === 0 ? shortDay : shortHour)(start);
}
