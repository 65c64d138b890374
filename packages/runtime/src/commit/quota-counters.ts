// Changes to the counters of quotas, which are among the store's shared values. `core/src/quotas/` decides them.
import {
  type Counter,
  type Counters,
  counterKey,
  labelled,
  type NextCounters,
  NOTHING,
  type Quota,
  quotasFor,
  recount,
} from "@keelson/core/internal";
import { type Context, type SharedChange, type Write, withoutAbortSignal } from "@keelson/session";
import type { Shared } from "./live-lane.ts";

/** A harness at work in some context, as a drive is. */
interface Caller {
  readonly shared: Shared;
  readonly context: Context;
}

/** Changes shared values by the harness's clock. */
export function updateShared<T, Result>(
  { shared, context }: Caller,
  keys: readonly string[],
  change: SharedChange<T, Result>,
): Promise<Result> {
  const options = { now: () => shared.clock.now() };
  // A count must not be dropped because whoever started the work has stopped waiting.
  return shared.session.updateShared(keys, change, options, withoutAbortSignal(context));
}

/** Changes the counters of all these quotas in one step. */
export function updateCounters(
  caller: Caller,
  quotas: readonly Quota[],
  change: (counters: Counters, now: number) => NextCounters,
): Promise<void> {
  return updateShared<Counter, void>(caller, quotas.map(counterKey), (counters, now) => ({
    result: undefined,
    set: labelled(quotas, caller.shared.session.id, counters, now, change(counters, now)),
  }));
}

/**
 * Counts what a commit charges for tools and the application. Call it before the commit, so that no crash leaves a cost
 * in the ledger and out of a budget. Their tokens are not the agent's models', so no quota limits those.
 */
export async function countReportedCost(caller: Caller, writes: readonly Write[]): Promise<void> {
  let costUsd = 0;
  for (const write of writes) {
    if (write.type === "usage" && (write.row.source === "tool" || write.row.source === "application"))
      costUsd += write.row.usage.cost.total;
  }
  if (costUsd <= 0) return;
  const quotas = quotasFor(caller.shared.config.quotas, undefined);
  await updateCounters(caller, quotas, (counters, now) =>
    recount(quotas, counters, now, undefined, [{ ...NOTHING, costUsd, at: now }]),
  );
}
