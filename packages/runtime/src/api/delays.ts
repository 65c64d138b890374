// A delayed message may not be in memory, so whoever waits for its answer cannot look there to see that it is still
// delayed. They take its `Delay` before they read the store, and the commit that delivers or cancels it ends that.
import type { Transaction } from "../commit/committer.ts";
import type { Shared } from "../commit/live-lane.ts";

/** While it is not over, a message that the store showed as delayed still is. */
export interface Delay {
  isOver: boolean;
}

/** By send id, only those that someone has asked about. */
const delays = new WeakMap<Shared, Map<string, Delay>>();

/** If the store then shows that the message is not delayed, call `forgetDelay`. */
export function delayOf(shared: Shared, sendId: string): Delay {
  const known = delays.get(shared) ?? new Map<string, Delay>();
  const delay = known.get(sendId) ?? { isOver: false };
  delays.set(shared, known.set(sendId, delay));
  return delay;
}

export function forgetDelay(shared: Shared, sendId: string): void {
  delayOf(shared, sendId).isOver = true;
  delays.get(shared)?.delete(sendId);
}

/** Tells those who wait, once this transaction is committed. */
export function endDelay(tx: Transaction, sendId: string): void {
  tx.onCommit(() => forgetDelay(tx.lane.shared, sendId));
}
