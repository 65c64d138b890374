import type { Clock } from "keelson";

/** A job that runs one at a time, whenever it is asked to and at least at an interval. */
export interface Repeating {
  /** Runs it now, or once more after the run that is under way. */
  trigger(): void;
  /** Resolves when the last run is over. */
  stop(): Promise<void>;
}

/** Starts repeating `job`. Of the failures in a row, as during an outage, only the first is reported. */
export function repeat(
  clock: Clock,
  intervalMs: number,
  job: () => Promise<void>,
  report: (error: unknown) => void,
): Repeating {
  let running: Promise<void> | undefined;
  let wanted = false;
  let failing = false;
  let stopped = false;
  const run = async () => {
    await undefined;
    while (wanted && !stopped) {
      wanted = false;
      try {
        await job();
        failing = false;
      } catch (error) {
        if (!failing && !stopped) report(error);
        failing = true;
      }
    }
    running = undefined;
  };
  const trigger = () => {
    wanted = true;
    running ??= run();
  };
  const tick = () => {
    cancel = clock.setTimer(tick, intervalMs, "poll");
    trigger();
  };
  let cancel = clock.setTimer(tick, intervalMs, "poll");
  return {
    trigger,
    async stop() {
      stopped = true;
      cancel();
      await running;
    },
  };
}

/** Resolves after a time. */
export function sleep(clock: Clock, delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.setTimer(resolve, delayMs));
}
