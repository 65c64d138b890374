import type { Clock } from "@keelson/runtime";

const FIRST_DELAY_MS = 1000;
const MAX_DELAY_MS = 300_000;

/** When to try again after this many failures in a row. Jitter parts the sessions that failed together. */
export function retryAt(failures: number, clock: Clock): number {
  const delayMs = Math.min(FIRST_DELAY_MS * 2 ** (failures - 1), MAX_DELAY_MS);
  return clock.now() + Math.round(delayMs * (1 + clock.random() / 4));
}

/** The earliest of some times, if there is one. */
export function earliest(times: Iterable<number | undefined>): number | undefined {
  let first: number | undefined;
  for (const time of times) if (time !== undefined && (first === undefined || time < first)) first = time;
  return first;
}
