// Which groups are the dearest is known only at the end of the pass, so until then each keeps its series. With ten
// thousand actors that is a million points, which is why a point is kept as four numbers in one list.
import { compareKeys } from "./addresses.ts";
import { checkOptions, oneOf } from "./check-options.ts";
import { InvalidInput } from "./errors.ts";
import type { Usage } from "./messages.ts";
import type { Scope } from "./scope.ts";
import { addFigures, type Figures, totalsOf, usageOf } from "./spend-rows.ts";

const PERIOD_MS = { day: 86_400_000, hour: 3_600_000 };
const DEFAULT_TOP = 10;
const MAX_TOP = 100;
const MAX_POINTS = 1000;

type Period = keyof typeof PERIOD_MS;

/** Selects spend, by the time at which it entered the ledger. */
export interface SpendQuery extends Scope {
  readonly groupBy?: Period | "model" | "actor" | "session";
  /** Gives each model, actor or session a `series`, by UTC's days or hours. At most 1,000 of them may have spend. */
  readonly per?: Period;
  /** Keeps this many of the dearest groups, from 1 to 100, and sums the rest as `others`. With `per` it defaults to 10. */
  readonly top?: number;
}

/** What was spent. */
export interface Spend {
  readonly total: Usage;
  /** The tokens that came with no cost, and not from a model that is known to be free. It is absent if there are none. */
  readonly unpricedTokens?: number;
  /**
   * Times in order, and others with the dearest first. A key is a UTC day as `2026-01-31`, an hour as
   * `2026-01-31T09:00Z`, a model as `provider/id`, an actor or a session's id, and null for spend that has no model or
   * no actor. Without `groupBy` there are none.
   */
  readonly groups: readonly (SpendShare & { readonly key: string | null })[];
  /** The groups beyond `top`, if there are any, and how many they are. */
  readonly others?: SpendShare & { readonly count: number };
}

/** A part of what was spent. */
interface SpendShare {
  readonly usage: Usage;
  readonly unpricedTokens?: number;
  /** With `per`, the days or hours that have spend, in order. */
  readonly series?: readonly {
    readonly key: string | null;
    readonly totalTokens: number;
    readonly costUsd: number;
    readonly unpricedTokens?: number;
  }[];
}

/** Some usage, with all that it can be grouped by. */
export interface Spent {
  readonly sessionId: string;
  readonly at: number;
  readonly actor: string | undefined;
  readonly model: string;
  readonly figures: Figures;
}

type Point = [start: number, tokens: number, costUsd: number, unpricedTokens: number];

interface Sum {
  figures: Figures;
  /** `Point`s, end to end. A time can come more than once. */
  readonly points: number[];
}

/** Sums what it is given, as a query asks. */
export class SpendGroups {
  readonly #query: SpendQuery;
  #total: Figures = [];
  /** A time is kept as its start, since writing it out for each row would take longer than summing. */
  readonly #sums = new Map<string | number | null, Sum>();
  readonly #starts = new Set<number>();

  /** @throws InvalidInput */
  constructor(query: SpendQuery) {
    this.#query = checkQuery(query);
  }

  /** @throws InvalidInput if the series grow too long. */
  add(spent: Spent): void {
    const { groupBy, per } = this.#query;
    this.#total = addFigures(spent.figures, this.#total);
    if (groupBy === undefined) return;
    const key = keyOf(spent, groupBy);
    const sum = this.#sums.get(key) ?? { figures: [], points: [] };
    this.#sums.set(key, sum);
    sum.figures = addFigures(spent.figures, sum.figures);
    if (per === undefined) return;
    const start = startOf(spent.at, per);
    if (this.#starts.add(start).size > MAX_POINTS)
      throw new InvalidInput(
        `More than ${MAX_POINTS} ${per}s have spend. Ask for a shorter period, with since and until.`,
      );
    addPoint(sum.points, [start, ...totalsOf(spent.figures)]);
  }

  result(): Spend {
    const { groupBy, per, top = per && DEFAULT_TOP } = this.#query;
    const ranked = [...this.#sums].sort(([keyA, a], [keyB, b]) => {
      if (isPeriod(groupBy)) return Number(keyA) - Number(keyB);
      const [[tokensA, costA], [tokensB, costB]] = [totalsOf(a.figures), totalsOf(b.figures)];
      return costB - costA || tokensB - tokensA || compareKeys(String(keyA ?? ""), String(keyB ?? ""));
    });
    const rest = ranked.splice(top ?? ranked.length).map(([, sum]) => sum);
    return {
      total: usageOf(this.#total),
      ...ifUnpriced(totalsOf(this.#total)[2]),
      groups: ranked.map(([key, sum]) => ({
        key: typeof key === "number" ? timeText(key, groupBy as Period) : key,
        ...shareOf([sum], per),
      })),
      ...(rest.length > 0 && { others: { count: rest.length, ...shareOf(rest, per) } }),
    };
  }
}

function checkQuery(query: SpendQuery): SpendQuery {
  checkOptions(query, "spend", ["since", "until", "actor", "prefix", "groupBy", "per", "top"]);
  const { groupBy, per, top } = query;
  if (groupBy !== undefined) oneOf("groupBy", groupBy, ["day", "hour", "model", "actor", "session"]);
  if (per !== undefined) oneOf("per", per, ["day", "hour"]);
  if (top !== undefined && !(Number.isInteger(top) && top >= 1 && top <= MAX_TOP))
    throw new InvalidInput(`top is ${top}. Pass a whole number from 1 to ${MAX_TOP}.`);
  if ((per ?? top) !== undefined && (groupBy === undefined || isPeriod(groupBy)))
    throw new InvalidInput(`${per ? "per" : "top"} needs groups. Group by model, actor or session.`);
  return query;
}

function isPeriod(groupBy: SpendQuery["groupBy"]): groupBy is Period {
  return groupBy === "day" || groupBy === "hour";
}

function keyOf(spent: Spent, groupBy: NonNullable<SpendQuery["groupBy"]>): string | number | null {
  if (isPeriod(groupBy)) return startOf(spent.at, groupBy);
  if (groupBy === "model") return spent.model || null;
  return groupBy === "actor" ? (spent.actor ?? null) : spent.sessionId;
}

function startOf(at: number, period: Period): number {
  return Math.floor(at / PERIOD_MS[period]) * PERIOD_MS[period];
}

/** It is null for a time that no `Date` can hold, which only a ledger that was written by hand has. */
function timeText(start: number, period: Period): string | null {
  const text: string | null = new Date(start).toJSON();
  return text && (period === "day" ? text.replace(/T.*/, "") : text.replace(":00.000Z", "Z"));
}

/** Rows come in the order of time, so nearly all that belongs to one point comes together. */
function addPoint(points: number[], point: Point): void {
  const last = points.length - point.length;
  if (points[last] !== point[0]) points.push(...point);
  else for (const at of [1, 2, 3] as const) points[last + at] = (points[last + at] ?? 0) + point[at];
}

function shareOf(sums: readonly Sum[], per: Period | undefined): SpendShare {
  let all: Figures = [];
  const byStart = new Map<number, Figures>();
  for (const { figures, points } of sums) {
    all = addFigures(figures, all);
    for (let at = 0; at < points.length; at += 4) {
      const start = points[at] as number;
      byStart.set(start, addFigures(points.slice(at + 1, at + 4), byStart.get(start)));
    }
  }
  const share = { usage: usageOf(all), ...ifUnpriced(totalsOf(all)[2]) };
  if (per === undefined) return share;
  const series = [...byStart]
    .sort(([a], [b]) => a - b)
    .map(([start, [totalTokens = 0, costUsd = 0, unpriced = 0]]) => ({
      key: timeText(start, per),
      totalTokens,
      costUsd,
      ...ifUnpriced(unpriced),
    }));
  return { ...share, series };
}

function ifUnpriced(unpricedTokens: number) {
  return unpricedTokens > 0 && { unpricedTokens };
}
