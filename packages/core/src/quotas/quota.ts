/** A limit on model requests, counted in the store for all the sessions and processes that name its `key` and `per`. */
export interface Quota {
  readonly key: string;
  /** A minute and an hour slide. A day and a month are UTC's. */
  readonly per: "minute" | "hour" | "day" | "month";
  readonly requests?: number;
  readonly tokens?: number;
  readonly costUsd?: number;
  /** Counts only the requests to this provider's models. Without it, all count, and so does the cost of tools. */
  readonly provider?: string;
  /** What a run does at the limit. By default it waits for a minute's or an hour's, and fails at a day's or a month's. */
  readonly onReach?: "wait" | "fail";
}

/** One of a quota's lines, and a number in it. */
export interface Ticket {
  readonly line: string;
  readonly number: number;
}

/** A run's ticket at a quota. */
export interface Place extends Ticket, Pick<Quota, "key" | "per"> {}

/** The quota that holds a run, and when the run's turn is expected. */
export interface QuotaHold {
  readonly key: string;
  readonly until: number;
}

/** What a quota can limit. */
export const MEASURES = ["requests", "tokens", "costUsd"] as const;

/** So much of each thing that a quota can limit. */
export type Amount = Readonly<Record<(typeof MEASURES)[number], number>>;

/** No amount at all. */
export const NOTHING: Amount = { requests: 0, tokens: 0, costUsd: 0 };

/** The length of each period. A month's is only good for comparing. */
export const PERIOD_MS = { minute: 60_000, hour: 3_600_000, day: 86_400_000, month: 30 * 86_400_000 };

/** Whether a period ends at every moment, and not at one of the calendar's. */
export function slides(per: Quota["per"]): boolean {
  return per === "minute" || per === "hour";
}

/** When something that happened at `at` stops counting, or with `periods`, the end of a later period. */
export function periodEnd(per: Quota["per"], at: number, periods = 1): number {
  if (slides(per)) return at + periods * PERIOD_MS[per];
  if (per === "day") return (Math.floor(at / PERIOD_MS.day) + periods) * PERIOD_MS.day;
  // No month is longer, so the count since 1970 starts too low.
  let months = Math.floor(at / (31 * PERIOD_MS.day));
  while (Date.UTC(1970, months + 1) <= at) months++;
  return Date.UTC(1970, months + periods);
}

/** The quotas that count a request to a provider, or without one, a cost that is no request's. */
export function quotasFor(quotas: readonly Quota[], provider: string | undefined): readonly Quota[] {
  return quotas.filter((quota) => quota.provider === undefined || quota.provider === provider);
}

/** The key of a quota's counter among the store's shared values. Its limits are no part of it, so they can change. */
export function counterKey({ per, key }: Pick<Quota, "key" | "per">): string {
  return `keelson.quota/${per}/${key}`;
}
