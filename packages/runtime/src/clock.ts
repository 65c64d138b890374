import { setImmediate } from "node:timers/promises";

/** The runtime's only source of time, timers and jitter. */
export interface Clock {
  /** Unix milliseconds. */
  now(): number;
  /**
   * Calls `callback` once, after `delayMs`. Returns a function that cancels it.
   * @param kind A `poll` only looks for what other processes have changed, so a fake clock need not play each one.
   */
  setTimer(callback: () => void, delayMs: number, kind?: "poll"): () => void;
  /** A number from 0 up to 1. */
  random(): number;
  /** Resolves once the I/O and timers that are due have been heard. Responses wait for it, to share a commit. */
  nextTurn?(): Promise<void>;
}

/** `setTimeout` fires at once when it is given more than this. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** The real clock. */
export const systemClock: Clock = {
  now: () => Date.now(),
  random: () => Math.random(),
  nextTurn: () => setImmediate(),
  setTimer(callback, delayMs) {
    let timer: NodeJS.Timeout;
    const arm = (leftMs: number) => {
      timer =
        leftMs > MAX_TIMEOUT_MS
          ? setTimeout(arm, MAX_TIMEOUT_MS, leftMs - MAX_TIMEOUT_MS)
          : setTimeout(callback, Math.max(0, leftMs));
    };
    arm(delayMs);
    return () => clearTimeout(timer);
  },
};
