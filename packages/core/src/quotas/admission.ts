// The changes that a request makes to its quotas' counters. Each is applied to all of them at once, so a request that
// one quota turns away takes nothing from the others.
//
// For the same reason a run stands in line only where it is held, so that a tenant's backlog keeps nobody from the
// provider's quota. It also keeps its turn at each narrower quota. Otherwise a tenant's whole backlog would pass its own
// quota, which none of them had used yet, and fill the provider's line.
import type { Expiring } from "@keelson/session";
import {
  addOpen,
  addUsed,
  type Counter,
  counterAt,
  emptyAt,
  type Timed,
  total,
  withdraw,
} from "./counter.ts";
import { aheadOf, HAD_TURN, join, keepTurn, type Line, leave, TURN_KEPT_MS } from "./line.ts";
import type { Amount, Place, Quota, QuotaHold } from "./quota.ts";
import { Standing } from "./standing.ts";

/** A waiting run asks again at least this often, so that it finds a limit that a deploy has raised. */
const MAX_SLEEP_MS = 3_600_000;

/** The stored counters of some quotas, in their order. */
export type Counters = readonly (Counter | undefined)[];

/** Their next values. One that is undefined stays as it is. */
export type NextCounters = readonly (Expiring<Counter> | undefined)[];

/** What the quotas say to a request. Its times are the store's. */
export type QuotaAnswer =
  | { readonly kind: "granted"; readonly estimate: Timed }
  | { readonly kind: "refused"; readonly message: string }
  | (QuotaHold & {
      readonly kind: "held";
      readonly now: number;
      readonly asksAt: number;
      readonly places: readonly Place[];
    });

/** Counts a request in all of its quotas, or else says why not. */
export function admit(
  quotas: readonly Quota[],
  counters: Counters,
  now: number,
  amount: Amount,
  places: readonly Place[] = [],
): { result: QuotaAnswer; set: NextCounters } {
  const all = quotas.map((quota, index) => {
    const place = places.find(({ key, per }) => key === quota.key && per === quota.per);
    return new Standing(quota, counters[index], now, amount, place?.number);
  });
  const against = all.filter(({ admits }) => !admits);
  const spent = against.find(({ quota }) => quota.onReach === "fail");
  if (spent) {
    const result = { kind: "refused", message: refusal(spent) } as const;
    return { result, set: all.map((each) => withoutRun(each, now)) };
  }
  if (against.length > 0) return hold(all, against, now);

  const estimate = { ...amount, at: now };
  const set = all.map(({ quota, counter, line, number, unclaimed }) => {
    const left = { ...leave(line, number), spare: Math.min(line.spare, Math.max(unclaimed - 1, 0)) };
    return toStored(quota, addOpen(counter, estimate), now, left);
  });
  return { result: { kind: "granted", estimate }, set };
}

/** Replaces the estimate of a granted request, or a part of it, with what the request came to. */
export function recount(
  quotas: readonly Quota[],
  counters: Counters,
  now: number,
  estimate: Timed | undefined,
  amounts: readonly Timed[],
): NextCounters {
  return quotas.map((quota, index) => {
    const counter = counterAt(counters[index], quota.per, now);
    const without = estimate ? withdraw(counter, quota.per, estimate) : counter;
    return toStored(quota, addUsed(without, quota.per, now, amounts), now);
  });
}

/** Gives up a run's places. */
export function leaveLines(places: readonly Place[], counters: Counters, now: number): NextCounters {
  return places.map((place, index) => {
    const counter = counters[index];
    return counter?.line && toStored(place, counter, now, leave(counter.line, place.number));
  });
}

/** What a quota has used in its current period. A request that has no answer yet counts as an estimate. */
export interface QuotaUsage extends Amount {
  /** How many runs stand in line for it. One that was deleted is among them until its turn has passed. */
  readonly waiting: number;
}

/** What a stored counter says at `now`. */
export function usageAt(stored: Counter | undefined, per: Quota["per"], now: number): QuotaUsage {
  const { open, used, line } = counterAt(stored, per, now);
  return { ...total([...open, ...used]), waiting: line ? aheadOf(line) : 0 };
}

function hold(all: readonly Standing[], against: readonly Standing[], now: number) {
  const { standing, line, number, until } = against
    .filter((each) => !against.some((other) => other.isNarrowerThan(each)))
    .map((standing) => {
      const { line, number } = join(standing.line, standing.number);
      return { standing, line, number, until: standing.turnAt(aheadOf(line, number)) };
    })
    .reduce((a, b) => (b.until > a.until ? b : a));
  // Runs that came together must not all ask again together.
  const longest = now + MAX_SLEEP_MS - ((number * 1000) % (MAX_SLEEP_MS / 2));
  // If room lies unused, those ahead may be gone.
  const asksAt = Math.min(
    until <= now + MAX_SLEEP_MS ? until : longest,
    line.spare > 0 ? line.looksAt : until,
  );

  const places = [placeIn(standing.quota, number)];
  const set = all.map((each) => {
    const { quota, counter } = each;
    if (each === standing) return toStored(quota, counter, now, line);
    if (quota.onReach === "wait" && each.isNarrowerThan(standing)) {
      const kept = join(each.line, each.number);
      places.push(placeIn(quota, kept.number));
      return toStored(quota, counter, now, keepTurn(kept.line, asksAt));
    }
    if (each.number !== undefined && each.admits) places.push(placeIn(quota, HAD_TURN));
    return withoutRun(each, now);
  });
  return { result: { kind: "held", key: standing.quota.key, until, now, asksAt, places } as const, set };
}

function placeIn({ key, per }: Quota, number: number): Place {
  return { key, per, number };
}

function withoutRun({ quota, counter, line, number }: Standing, now: number): Expiring<Counter> | undefined {
  return number === undefined ? undefined : toStored(quota, counter, now, leave(line, number));
}

function refusal(standing: Standing): string {
  const { quota, reached = "requests" } = standing;
  const limit = reached === "costUsd" ? `$${quota.costUsd}` : `${quota[reached]} ${reached}`;
  const period = `${quota.per === "hour" ? "an" : "a"} ${quota.per}`;
  const next =
    quota[reached] === 0
      ? "Raise it"
      : `Raise it, or go on after ${new Date(standing.turnAt(0)).toISOString()}`;
  return `The quota ${JSON.stringify(quota.key)} has reached its limit of ${limit} ${period}. ${next}.`;
}

/** A counter lasts while anything in it counts, or anybody in its line may come back. */
function toStored(
  { per }: Pick<Quota, "per">,
  counter: Counter,
  now: number,
  line: Line | undefined = counter.line,
): Expiring<Counter> {
  const lineEndsAt = line && aheadOf(line) > 0 ? now + MAX_SLEEP_MS + TURN_KEPT_MS : now;
  return { value: { ...counter, line }, expiresAt: Math.max(emptyAt(counter, per), lineEndsAt) };
}
