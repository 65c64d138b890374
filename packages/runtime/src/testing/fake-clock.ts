import { setImmediate } from "node:timers/promises";
import type { Clock } from "../clock.ts";

/** A clock that moves only when it is told to. */
export interface FakeClock extends Clock {
  /** When each pending timer is due, soonest first. */
  readonly timers: readonly number[];
  /** Moves time on, firing timers in order. Work that needs no real I/O catches up before and after each. */
  advance(ms: number): Promise<void>;
}

/** Each scripted response takes a turn of the event loop. Time that passed meanwhile would make it a silent stream. */
const TURNS_TO_CATCH_UP = 32;

async function catchUp(): Promise<void> {
  for (let turn = 0; turn < TURNS_TO_CATCH_UP; turn++) await setImmediate();
}

/** A fake clock. Its jitter is always zero, so a backoff is exactly `baseDelayMs` doubled. */
export function fakeClock(start: number = Date.UTC(2030, 0, 1)): FakeClock {
  let now = start;
  let pending: { readonly at: number; readonly callback: () => void }[] = [];
  return {
    now: () => now,
    random: () => 0,
    get timers() {
      return pending.map(({ at }) => at);
    },
    setTimer(callback, delayMs) {
      const timer = { at: now + Math.max(0, delayMs), callback };
      pending = [...pending, timer].sort((a, b) => a.at - b.at);
      return () => {
        pending = pending.filter((other) => other !== timer);
      };
    },
    async advance(ms) {
      const end = now + ms;
      await catchUp();
      for (let timer = pending[0]; timer && timer.at <= end; timer = pending[0]) {
        pending = pending.slice(1);
        now = Math.max(now, timer.at);
        timer.callback();
        await catchUp();
      }
      now = Math.max(now, end);
    },
  };
}
