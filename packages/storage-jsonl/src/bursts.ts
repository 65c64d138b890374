import { setImmediate } from "node:timers/promises";

/** This many blocking looks at files take a few milliseconds. */
const BURST_ITEMS = 512;

/** The items, a few at a time, with a turn of the event loop in between. It is for work on every session of a store. */
export async function* inBursts<T>(...groups: Iterable<T>[]): AsyncIterable<T[]> {
  let burst: T[] = [];
  for (const group of groups) {
    for (const item of group) {
      if (burst.push(item) < BURST_ITEMS) continue;
      yield burst;
      burst = [];
      await setImmediate();
    }
  }
  yield burst;
}
