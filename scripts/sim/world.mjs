import { Random } from "./random.mjs";

const START = Date.UTC(2030, 0, 1);

/** An error that the simulator threw on purpose. */
export class Injected extends Error {
  name = "Injected";
}

/** One run's time, chance and verdict. Whatever takes time waits in its one queue, so the seed fixes the order. */
export class World extends Random {
  now = START;
  /** Faults have stopped, and everything must settle. */
  calm = false;
  /** A probe is running: storage and hooks take no time, and nothing fails. */
  probing = false;
  /** The first invariant that was broken. */
  violation;
  /** What happened, if that was asked for. Write with `story?.tell(…)`, which costs nothing otherwise. */
  story;
  #queue = [];
  #intensities = new Map();
  #coverage;
  #serial = 0;

  constructor(seed, coverage, lines) {
    super(seed);
    this.#coverage = coverage;
    if (lines) this.story = { tell: (text) => lines.push(`${String(this.now - START).padStart(6)} ${text}`) };
  }

  /** A number that this run has not used. */
  serial() {
    return ++this.#serial;
  }

  count(group, name) {
    this.#coverage[group] ??= {};
    this.#coverage[group][name] = (this.#coverage[group][name] ?? 0) + 1;
  }

  /** Each run has some things never, and others often: a rare mix is likelier than if every run had them all. */
  intensity(name) {
    if (!this.#intensities.has(name)) this.#intensities.set(name, this.pick([0, 0, 1, 1, 3]));
    return this.#intensities.get(name);
  }

  /** Whether to inject this fault now. */
  fault(name, probability) {
    if (this.calm || this.probing || !this.chance(probability * this.intensity(name))) return false;
    this.count("faults", name);
    this.story?.tell(`FAULT ${name}`);
    return true;
  }

  /** Notes a violation and does not throw, since the runtime would take a throw for a failure of its caller. */
  check(invariant, holds, detail) {
    this.count("checks", invariant);
    if (holds || this.violation) return;
    this.violation = { invariant, detail: typeof detail === "function" ? detail() : detail };
    this.story?.tell(`VIOLATION ${invariant}: ${this.violation.detail}`);
  }

  /** Calls back after a delay, unless `owner` has died by then. Returns a function that cancels it. */
  after(delayMs, callback, owner) {
    const event = { at: this.now + Math.max(0, delayMs), callback, owner };
    this.#queue.splice(this.#queue.findLastIndex(({ at }) => at <= event.at) + 1, 0, event);
    return () => {
      event.callback = undefined;
    };
  }

  /** Moves time to the next event and gives its callback, if there is one. */
  take() {
    for (let event = this.#queue.shift(); event; event = this.#queue.shift()) {
      if (!event.callback || event.owner?.dead) continue;
      this.now = Math.max(this.now, event.at);
      return event.callback;
    }
  }
}

/** What a dead process waits on. */
export const never = () => new Promise(() => {});

/** Lets every promise that can settle do so, and nothing else happen. */
export const quiesce = () => new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
