import type { Clock } from "@keelson/runtime";

const FIRST_DELAY_MS = 1000;
const JITTER = 0.25;
const REST_FACTOR = 20;
/** The longest backoff. */
export const MAX_DELAY_MS = 300_000;
/** After this many failures in a row, the backoff grows no more. */
export const FAILURES_TO_MAX_DELAY = 1 + Math.ceil(Math.log2(MAX_DELAY_MS / FIRST_DELAY_MS));

/** When to try again after this many failures in a row. Jitter parts the sessions that failed together. */
export function retryAt(failures: number, clock: Clock): number {
  const delayMs = Math.min(FIRST_DELAY_MS * 2 ** (failures - 1), MAX_DELAY_MS);
  return clock.now() + Math.round(delayMs * (1 + clock.random() * JITTER));
}

/** Whether a backoff is over. One with more left than any can have is from before the clock was set back. */
export function isOver(at: number, now: number): boolean {
  return at <= now || at > now + MAX_DELAY_MS * (1 + JITTER);
}

/** Spaces out the scans of a store, so that however slow they are, they take about a twentieth of the time. */
export class ScanPace {
  readonly #restFactor: number;
  #lastMs = 0;

  /** @param restFactor For another share of the time: how many times as long as a scan the rest after it is. */
  constructor(restFactor = REST_FACTOR) {
    this.#restFactor = restFactor;
  }

  /** How long to rest after a scan. One slow scan alone, such as the first or one that met a lock, puts off no other. */
  restAfter(spentMs: number): number {
    const usualMs = Math.min(spentMs, this.#lastMs);
    this.#lastMs = spentMs;
    return Math.min(usualMs * this.#restFactor, MAX_DELAY_MS);
  }
}

/** A timer that is set for one time at most. */
export class Alarm {
  /** The time that it is set for. */
  at: number | undefined;
  readonly #clock: Clock;
  readonly #ring: (at: number) => void;
  readonly #kind: "poll" | undefined;
  #cancel: (() => void) | undefined;

  constructor(clock: Clock, ring: (at: number) => void, kind?: "poll") {
    this.#clock = clock;
    this.#ring = ring;
    this.#kind = kind;
  }

  /** Replaces the time that it was set for, or with undefined clears it. */
  set(at: number | undefined): void {
    this.#cancel?.();
    this.at = at;
    if (at === undefined) return;
    const ring = () => {
      this.at = undefined;
      this.#ring(at);
    };
    this.#cancel = this.#clock.setTimer(ring, at - this.#clock.now(), this.#kind);
  }
}
