import { binding, type Counter, counterAt, plus, total } from "./counter.ts";
import { aheadOf, HAD_TURN, type Lines, linesAt, nextTicket } from "./lines.ts";
import {
  type Amount,
  counterKey,
  MEASURES,
  NOTHING,
  type Place,
  periodEnd,
  type Quota,
  type Ticket,
} from "./quota.ts";

/** No wait is said to last for more periods than this, so that a `Date` can show its end. */
const MAX_PERIODS = 100_000;

/** A run that asks to make a request. */
export interface Asking {
  readonly quotas: readonly Quota[];
  readonly estimate: Amount;
  readonly places: readonly Place[];
}

/** How one quota stands towards a run that asks to make a request. Tokens and cost are reckoned in typical requests. */
export class Standing {
  readonly quota: Quota;
  readonly counter: Counter;
  readonly lines: Lines;
  /** The ticket that the run came with, which may have lost its place. */
  readonly ticket: Ticket | undefined;
  /** The one that it would draw now. */
  readonly nextTicket: Ticket;
  /** How many more requests the quota takes now. */
  readonly room: number;
  /** How many of those are left once the requests under way have brought their tokens and cost. */
  readonly unclaimed: number;
  /** How many it takes in a period, and at least one. */
  readonly capacity: number;
  readonly #typical: Amount;
  readonly #used: Amount;
  readonly #now: number;

  constructor(quota: Quota, stored: Counter | undefined, now: number, { quotas, estimate, places }: Asking) {
    this.quota = quota;
    this.counter = counterAt(stored, quota.per, now);
    this.ticket = places.find(({ key, per }) => key === quota.key && per === quota.per);
    this.#now = now;
    this.#typical = this.counter.typical?.tokens ? this.counter.typical : estimate;
    this.#used = total(binding(this.counter));
    this.room = this.#roomAfter(this.#used);
    const underWay = total(this.counter.open).requests;
    this.unclaimed = this.#roomAfter(plus(this.#used, { ...this.#typical, requests: 0 }, underWay));
    this.capacity = Math.max(this.#roomAfter(NOTHING), 1);
    this.lines = linesAt(this.counter.lines, now, this.unclaimed, this.capacity);
    this.nextTicket = nextTicket(this.lines, quotas.filter((other) => other !== quota).map(counterKey), now);
  }

  /** Whether the quota lets the run go now. Nobody stands in line for one that fails runs. */
  get admits(): boolean {
    const { lines, ticket = this.nextTicket } = this;
    const isFirst = this.quota.onReach === "fail" || ticket.line === HAD_TURN.line;
    return (isFirst ? 0 : aheadOf(lines, ticket).all) < this.room;
  }

  /** The limit that has been reached, if one has. */
  get reached(): keyof Amount | undefined {
    return MEASURES.find((measure) => this.#roomAfter(this.#used, [measure]) === 0);
  }

  /** The earliest that a run's turn can come, with so many ahead of it. */
  turnAt(ahead: number): number {
    const { per } = this.quota;
    let at = this.#now;
    let used = this.#used;
    for (const slice of binding(this.counter)) {
      if (this.#roomAfter(used) > ahead % this.capacity) break;
      used = plus(used, slice, -1);
      at = Math.max(at, periodEnd(per, slice.at));
    }
    const periods = Math.min(Math.floor(ahead / this.capacity), MAX_PERIODS);
    // Only a limit of zero has no room, now or later.
    return periods > 0 || at <= this.#now ? periodEnd(per, at, Math.max(periods, 1)) : at;
  }

  #roomAfter(used: Amount, measures: readonly (keyof Amount)[] = MEASURES): number {
    let room = Number.MAX_SAFE_INTEGER;
    for (const measure of measures) {
      const limit = this.quota[measure];
      if (limit === undefined) continue;
      // Ten times 0.10 adds up to just under 1 in floating point.
      const left = (measure === "costUsd" ? limit * (1 - 1e-9) : limit) - used[measure];
      room = left > 0 ? Math.min(room, Math.ceil(left / this.#typical[measure])) : 0;
    }
    return room;
  }
}
