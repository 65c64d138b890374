// The changes that a request makes to its quotas' counters. Each is applied to all of them at once, so a request that
// one quota turns away takes nothing from the others.
//
// For the same reason a run stands in line only where it is held, so that a tenant's backlog keeps nobody from the
// provider's quota. It also keeps its turn at each quota inside that one, which costs nobody anything, since all who use
// those are held by the same. Otherwise a tenant's whole backlog would pass its own quota, which none of them had used
// yet, and fill the provider's line. Turns are taken from the inside out, so no two runs can each keep one for the other.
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
  /** `limit` is in words. It has room again at `until`, unless it is zero. */
  | {
      readonly kind: "refused";
      readonly key: string;
      readonly limit: string;
      readonly until: number | undefined;
    }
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
  const asking = { quotas, estimate: amount, places };
  const all = quotas.map((quota, index) => new Standing(quota, counters[index], now, asking));
  const against = all.filter(({ admits }) => !admits);
  const spent = against.find(({ quota }) => quota.onReach === "fail");
  if (spent) return { result: refusal(spent), set: all.map((each) => withoutRun(each, now)) };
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
    .filter((each) => !against.some((other) => other.isInside(each)))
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
    if (quota.onReach === "wait" && each.isInside(standing)) {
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

function refusal(standing: Standing): QuotaAnswer {
  const { quota, reached = "requests" } = standing;
  const amount = reached === "costUsd" ? `$${quota.costUsd}` : `${quota[reached]} ${reached}`;
  const limit = `${amount} ${quota.per === "hour" ? "an" : "a"} ${quota.per}`;
  return { kind: "refused", key: quota.key, limit, until: quota[reached] ? standing.turnAt(0) : undefined };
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
