// What one quota has used. A request is counted twice over, and never both at once: as an estimate from before it is
// sent, and as what it came to once it is answered. One change of the counter swaps the first for the second, and only
// the process that sent the request makes it. So whenever that process dies, the request is there exactly once.
//
// A provider counts a request when it arrives, which is some time between its grant and the first of its answer. So it
// holds its slot from the one until a whole period after the other. One that stays unanswered is taken to have arrived
// `ARRIVAL_MS` after its grant, which is why a process must not send a request on an old grant.
//
// Amounts are summed by slices of time, each of which counts for as long as its latest part. That bounds the value
// whatever the rate, and errs only towards waiting.
import type { Lines } from "./lines.ts";
import { type Amount, MEASURES, NOTHING, PERIOD_MS, periodEnd, type Quota, slides } from "./quota.ts";

/** How long after its grant a request may reach the provider. */
export const ARRIVAL_MS = 30_000;

const SLICES_PER_PERIOD = 60;

/** An amount and its time, by the store's clock. */
export interface Timed extends Amount {
  readonly at: number;
}

/** The stored value of a quota. Its lists are in the order of time. */
export interface Counter {
  /** The estimates of the requests that were granted within `ARRIVAL_MS`, and have not been answered. */
  readonly open: readonly Timed[];
  readonly used: readonly Timed[];
  /** What a request came to on average, when the period last had any. */
  readonly typical?: Amount | undefined;
  readonly lines?: Lines;
  /** As the last session to change it had it. See `label.ts`. */
  readonly quota?: Quota;
  /** The start that the ids of all the sessions that have named it share. */
  readonly scope?: string;
}

type Per = Quota["per"];

/** A stored counter as it stands at `now`. */
export function counterAt(stored: Counter | undefined, per: Per, now: number): Counter {
  const { open = [], used = [] } = stored ?? {};
  const isOpen = ({ at }: Timed) => now < at + ARRIVAL_MS;
  const unanswered = open.filter((each) => !isOpen(each)).map(arrived);
  const counter = { ...stored, open: open.filter(isOpen), used };
  return addUsed(counter, per, now, unanswered);
}

/** Counts a request that is about to be sent. */
export function addOpen(counter: Counter, estimate: Timed): Counter {
  return { ...counter, open: add(counter.open, "minute", estimate) };
}

/** Counts what requests came to, and forgets what the period has left behind. */
export function addUsed(counter: Counter, per: Per, now: number, amounts: readonly Timed[]): Counter {
  const used = amounts
    .reduce((slices, amount) => add(slices, per, amount), counter.used)
    .filter(({ at }) => now < periodEnd(per, at));
  const { requests, tokens, costUsd } = total(used);
  const mean = { requests: 1, tokens: tokens / requests, costUsd: costUsd / requests };
  return { ...counter, used, typical: requests > 0 ? mean : counter.typical };
}

/** Takes back what `addOpen` counted, wherever that is by now. */
export function withdraw(counter: Counter, per: Per, estimate: Timed): Counter {
  const open = subtract(counter.open, "minute", estimate);
  if (open) return { ...counter, open };
  return { ...counter, used: subtract(counter.used, per, arrived(estimate)) ?? counter.used };
}

/** What binds a new request, slice by slice. An estimate of tokens or cost is too rough to turn anybody away. */
export function binding({ used, open }: Counter): Timed[] {
  return [...used, ...open.map(({ at, requests }) => ({ requests, tokens: 0, costUsd: 0, at }))].sort(byTime);
}

/** When all that a counter holds has stopped counting. */
export function emptyAt({ open, used }: Counter, per: Per): number {
  return Math.max(0, ...[...open.map(arrived), ...used].map(({ at }) => periodEnd(per, at)));
}

/** The sum of some amounts. */
export function total(amounts: readonly Amount[]): Amount {
  return amounts.reduce((sum, amount) => plus(sum, amount), NOTHING);
}

/** `a` and so many times `b`, but no less than nothing. */
export function plus(a: Amount, b: Amount, times = 1): Amount {
  return {
    requests: Math.max(a.requests + times * b.requests, 0),
    tokens: Math.max(a.tokens + times * b.tokens, 0),
    costUsd: Math.max(a.costUsd + times * b.costUsd, 0),
  };
}

function arrived(estimate: Timed): Timed {
  return { ...estimate, at: estimate.at + ARRIVAL_MS };
}

function add(slices: readonly Timed[], per: Per, amount: Timed): readonly Timed[] {
  if (isNothing(amount)) return slices;
  const index = indexOf(slices, per, amount.at);
  const slice = slices[index];
  if (!slice) return [...slices, amount].sort(byTime);
  return slices.with(index, { ...plus(slice, amount), at: Math.max(slice.at, amount.at) });
}

function subtract(slices: readonly Timed[], per: Per, amount: Timed): readonly Timed[] | undefined {
  const index = indexOf(slices, per, amount.at);
  const slice = slices[index];
  if (!slice) return undefined;
  const left = { ...plus(slice, amount, -1), at: slice.at };
  return isNothing(left) ? slices.toSpliced(index, 1) : slices.with(index, left);
}

function indexOf(slices: readonly Timed[], per: Per, time: number): number {
  const sliceOf = (at: number) =>
    slides(per) ? Math.floor((at * SLICES_PER_PERIOD) / PERIOD_MS[per]) : periodEnd(per, at);
  const wanted = sliceOf(time);
  return slices.findLastIndex(({ at }) => sliceOf(at) === wanted);
}

/** Subtracting costs leaves a trace of rounding. */
function isNothing(amount: Amount): boolean {
  return MEASURES.every((measure) => amount[measure] < 1e-12);
}

function byTime(a: Timed, b: Timed): number {
  return a.at - b.at;
}
