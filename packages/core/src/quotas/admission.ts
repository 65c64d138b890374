// The changes that a request makes to its quotas' counters. Each is applied to all of them at once, so a request that
// one quota turns away takes nothing from the others.
//
// For the same reason a run stands in line only at the quota that holds it. So the backlog of a tenant at its own limit
// claims none of the room that the provider's quota has.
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
import { TURN_KEPT_MS } from "./line.ts";
import {
  aheadOf,
  dismiss,
  HAD_TURN,
  isValid,
  join,
  type Lines,
  leave,
  waitingIn,
  withRoom,
} from "./lines.ts";
import type { Amount, Place, Quota, QuotaHold, Ticket } from "./quota.ts";
import { Standing } from "./standing.ts";

/**
 * A waiting run asks again before its turn, since a deploy may have raised the limit, or those ahead may be gone. It sleeps
 * longer the further back it stands, so that a backlog of any size asks only a few times a second.
 */
const SLEEP_MS = { least: 300_000, forEachAhead: 600, most: 3_600_000 };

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
  if (spent) return { result: refusal(spent), set: all.map((each) => withoutRun(each, now, dismiss)) };
  if (against.length > 0) return hold(all, against, now);

  const estimate = { ...amount, at: now };
  const set = all.map(({ quota, counter, lines, ticket, unclaimed }) => {
    const left = withRoom(leave(lines, ticket), Math.max(unclaimed - 1, 0));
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

/** Adds to the estimate of a granted request. `extra` has the time of its grant. */
export function raise(quotas: readonly Quota[], counters: Counters, now: number, extra: Timed): NextCounters {
  return quotas.map((quota, index) =>
    toStored(quota, addOpen(counterAt(counters[index], quota.per, now), extra), now),
  );
}

/** Gives up a run's places. */
export function leaveLines(places: readonly Place[], counters: Counters, now: number): NextCounters {
  return places.map((place, index) => {
    const counter = counters[index];
    return counter?.lines && toStored(place, counter, now, leave(counter.lines, place));
  });
}

/** What a quota has used in its current period. A request that has no answer yet counts as an estimate. */
export interface QuotaUsage extends Amount {
  /** How many runs stand in line for it. One that was deleted is among them until its turn has passed. */
  readonly waiting: number;
}

/** What a stored counter says at `now`. */
export function usageAt(stored: Counter | undefined, per: Quota["per"], now: number): QuotaUsage {
  const { open, used, lines } = counterAt(stored, per, now);
  return { ...total([...open, ...used]), waiting: waitingIn(lines) };
}

function hold(all: readonly Standing[], against: readonly Standing[], now: number) {
  const turn = against.map((each) => turnIn(each, now)).reduce((a, b) => (b.until > a.until ? b : a));
  const { standing, lines, ticket, until } = turn;
  const places = [placeIn(standing.quota, ticket)];
  const set = all.map((each) => {
    if (each === standing) return toStored(each.quota, each.counter, now, lines);
    if (each.ticket && each.admits) places.push(placeIn(each.quota, HAD_TURN));
    return withoutRun(each, now, leave);
  });
  const { key } = standing.quota;
  return { result: { kind: "held", key, until, now, asksAt: asksAt(turn, now), places } as const, set };
}

/** Where a run would stand if this quota held it. One that has a place keeps it. */
function turnIn(standing: Standing, now: number) {
  const { lines, ticket } = isValid(standing.lines, standing.ticket)
    ? { lines: standing.lines, ticket: standing.ticket }
    : { lines: join(standing.lines, standing.nextTicket, now), ticket: standing.nextTicket };
  const ahead = aheadOf(lines, ticket);
  return { standing, lines, ticket, ahead, until: standing.turnAt(ahead.all) };
}

function asksAt({ standing, lines, ticket, ahead, until }: ReturnType<typeof turnIn>, now: number): number {
  // Another party's runs may fail or be stopped, so a wait of over a period does not count on all of them.
  const sure = Math.max(ahead.own, Math.floor(ahead.all / 2), standing.capacity - 1);
  const turnAt = sure < ahead.all ? standing.turnAt(sure) : until;
  const { least, forEachAhead, most } = SLEEP_MS;
  const longest = Math.min(Math.max(ahead.all * forEachAhead, least), most);
  // Runs that came together must not all ask again together.
  const spread = (ticket.number * 1000) % (longest / 2);
  // If room lies unused, those ahead may be gone.
  const looks = lines.filter(({ spare }) => spare > 0).map(({ looksAt }) => looksAt);
  return Math.min(turnAt <= now + longest ? turnAt : now + longest - spread, ...looks);
}

function placeIn({ key, per }: Quota, { line, number }: Ticket): Place {
  return { key, per, line, number };
}

function withoutRun({ quota, counter, lines, ticket }: Standing, now: number, remove: typeof leave) {
  return ticket && toStored(quota, counter, now, remove(lines, ticket));
}

function refusal(standing: Standing): QuotaAnswer {
  const { quota, reached = "requests" } = standing;
  const amount = reached === "costUsd" ? `$${quota.costUsd}` : `${quota[reached]} ${reached}`;
  const limit = `${amount} ${quota.per === "hour" ? "an" : "a"} ${quota.per}`;
  return { kind: "refused", key: quota.key, limit, until: quota[reached] ? standing.turnAt(0) : undefined };
}

/** A counter lasts while anything in it counts, or anybody in its lines may come back. */
export function toStored(
  { per }: Pick<Quota, "per">,
  counter: Counter,
  now: number,
  lines: Lines = counter.lines ?? [],
): Expiring<Counter> {
  const lineEndsAt = lines.length > 0 ? now + SLEEP_MS.most + TURN_KEPT_MS : now;
  return { value: { ...counter, lines }, expiresAt: Math.max(emptyAt(counter, per), lineEndsAt) };
}
