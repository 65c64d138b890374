// Nothing is written while a process dies. So the store knows only when a run last showed a sign of life, and when a
// drive took it up again. All the time between the two is downtime here, though the process may have lived for some of it.
import { MIN_DOWNTIME_MS } from "../transitions/marks.ts";
import { bySeq, type RunRecord } from "./run-record.ts";
import type { Span } from "./span.ts";

/** A span of downtime. */
export type Downtime = Span & { readonly endedAt: number };

/** A run's downtime, oldest first. */
export function downtimesOf({ runId, steps, marks, rows, subagents }: RunRecord): Downtime[] {
  // A subagent in the background has a drive of its own, which can be back sooner.
  const family = new Set([runId, ...subagents.flatMap((child) => (child.background ? [] : child.runId))]);
  const charges = rows.flatMap(({ runId = "", seq, timestamp: at }) =>
    family.has(runId) ? { kind: "charge" as const, seq, at } : [],
  );
  const signs = [...steps, ...marks, ...charges].sort(bySeq);

  const downtimes: Downtime[] = [];
  let [next, changedAt, workedAt] = [0, 0, 0];
  for (const mark of marks) {
    if (mark.kind !== "pickup") continue;
    for (let sign = signs[next]; sign && sign.seq <= mark.afterSeq; sign = signs[++next]) {
      changedAt = Math.max(changedAt, sign.at);
      // Any process can store the answer that ends a wait, so that is no sign of the one that ran the tools.
      if (sign.kind !== "waits" || sign.waits.length > 0) workedAt = Math.max(workedAt, sign.at);
    }
    const { at: endedAt, since, lost } = mark;
    const startedAt = Math.min(endedAt, Math.max(since, lost ? workedAt : changedAt));
    if (lost || endedAt - startedAt >= MIN_DOWNTIME_MS)
      downtimes.push({ kind: "downtime", name: "", startedAt, endedAt, recovered: lost });
  }
  return downtimes;
}

/** The downtimes that ended within a stretch of time, its ends included. */
export function downtimesWithin(
  downtimes: readonly Downtime[],
  startedAt: number,
  endedAt = Number.POSITIVE_INFINITY,
): Downtime[] {
  const countWhile = (holds: (at: number) => boolean) => {
    let [low, high] = [0, downtimes.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (holds((downtimes[middle] as Downtime).endedAt)) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  return downtimes.slice(
    countWhile((at) => at < startedAt),
    countWhile((at) => at <= endedAt),
  );
}

/** Where some work that a drive found unfinished at `foundAt` ends: at its last sign of life. */
export function lastSignOf(downtimes: readonly Downtime[], startedAt: number, foundAt: number): number {
  return Math.max(startedAt, downtimesWithin(downtimes, startedAt, foundAt).at(-1)?.startedAt ?? foundAt);
}
