import { Random } from "./random.ts";

const START = Date.UTC(2030, 0, 1);

/** An error that the simulator threw on purpose. */
export class Injected extends Error {
  override name = "Injected";
}

/** How often each thing was reached, by group and name. */
export type Coverage = Record<string, Record<string, number>>;

export interface Violation {
  readonly invariant: string;
  readonly detail: string | undefined;
}

interface Scheduled {
  at: number;
  readonly owner?: { readonly dead: boolean; readonly pausedUntil?: number };
  callback?: () => unknown;
}

/** One run's time, chance and verdict. Whatever takes time waits in its one queue, so the seed fixes the order. */
export class World extends Random {
  readonly seed: number;
  now = START;
  /** Faults have stopped, and everything must settle. */
  calm = false;
  /** A probe is running: storage and hooks take no time, and nothing fails. */
  probing = false;
  /** The first invariant that was broken. */
  violation?: Violation;
  /** What happened, if that was asked for. Write with `story?.tell(…)`, which costs nothing otherwise. */
  story?: { tell(text: string): void };
  #queue: Scheduled[] = [];
  #intensities = new Map<string, number>();
  #coverage: Coverage;
  #serial = 0;

  constructor(seed: number, coverage: Coverage, lines?: string[]) {
    super(seed);
    this.seed = seed;
    this.#coverage = coverage;
    if (lines) this.story = { tell: (text) => lines.push(`${String(this.now - START).padStart(6)} ${text}`) };
  }

  /** A number that this run has not used. */
  serial() {
    return ++this.#serial;
  }

  count(group: string, name: string) {
    this.#coverage[group] ??= {};
    this.#coverage[group][name] = (this.#coverage[group][name] ?? 0) + 1;
  }

  /** Each run has some things never, and others often: a rare mix is likelier than if every run had them all. */
  intensity(name: string) {
    const intensity = this.#intensities.get(name) ?? this.pick([0, 0, 1, 1, 3]);
    this.#intensities.set(name, intensity);
    return intensity;
  }

  /** Whether to inject this fault now. */
  fault(name: string, probability: number) {
    if (this.calm || this.probing || !this.chance(probability * this.intensity(name))) return false;
    this.count("faults", name);
    this.story?.tell(`FAULT ${name}`);
    return true;
  }

  /** Notes a violation and does not throw, since the runtime would take a throw for a failure of its caller. */
  check(invariant: string, holds: unknown, detail: string | undefined | (() => string)) {
    this.count("checks", invariant);
    if (holds || this.violation) return;
    this.violation = { invariant, detail: typeof detail === "function" ? detail() : detail };
    this.story?.tell(`VIOLATION ${invariant}: ${this.violation.detail}`);
  }

  /** Calls back after a delay, unless `owner` has died by then. Returns a function that cancels it. */
  after(delayMs: number, callback: () => unknown, owner?: Scheduled["owner"]) {
    const due = Math.max(this.now + Math.max(0, delayMs), owner?.pausedUntil ?? 0);
    const event: Scheduled = { at: due, callback, owner };
    this.#queue.splice(this.#queue.findLastIndex(({ at }) => at <= event.at) + 1, 0, event);
    return () => {
      event.callback = undefined;
    };
  }

  /** Puts off the events of owners that have just paused, and keeps their order. */
  holdBackPaused() {
    for (const event of this.#queue) event.at = Math.max(event.at, event.owner?.pausedUntil ?? 0);
    this.#queue.sort((one, other) => one.at - other.at);
  }

  /** Moves time to the next event and gives its callback, if there is one. */
  take() {
    for (let event = this.#queue.shift(); event; event = this.#queue.shift()) {
      if (!event.callback || event.owner?.dead) continue;
      this.now = Math.max(this.now, event.at);
      return event.callback;
    }
    return undefined;
  }
}

export const stackOf = (error: unknown) => (error instanceof Error && error.stack) || String(error);

/** What a dead process waits on. */
export const never = () => new Promise<never>(() => {});

/** Lets every promise that can settle do so, and nothing else happen. */
export const quiesce = () => new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
