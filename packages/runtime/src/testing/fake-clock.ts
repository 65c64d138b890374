import { InvalidInput } from "@keelson/session";
import type { Clock } from "../clock.ts";
import { FakeTime } from "./fake-time.ts";

/** A clock that moves only when it is told to. */
export interface FakeClock extends Clock {
  /** When each pending timer is due, soonest first. */
  readonly timers: readonly number[];
  /**
   * Moves time on, firing timers in order. Work that needs no real I/O catches up before and after each. A host's
   * scans are left out while nothing else happens, so days pass as quickly as minutes.
   */
  advance(ms: number): Promise<void>;
}

/** A fake clock. Its jitter is always zero, so a backoff is exactly `baseDelayMs` doubled. */
export function fakeClock(start?: number): FakeClock {
  const time = new FakeTime(start);
  return clockOn(time, (ms) => {
    const end = time.now + ms;
    return () => end;
  });
}

/** @param endOf Gives, for an `advance` that begins now, a function that says where it ends. */
export function clockOn(time: FakeTime, endOf: (ms: number) => () => number): FakeClock {
  return {
    now: () => time.now,
    random: () => 0,
    get timers() {
      return time.timers.map(({ at }) => at);
    },
    setTimer: (callback, delayMs, kind) => time.setTimer(callback, delayMs, kind === "poll"),
    async advance(ms) {
      if (!Number.isFinite(ms))
        throw new InvalidInput(`Cannot advance by ${String(ms)}. Pass a number of milliseconds.`);
      await time.runUntil(endOf(ms));
    },
  };
}
