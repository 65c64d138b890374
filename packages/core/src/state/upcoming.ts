// The rows of the index that list timers and timed waits in order of time. Nothing is woken by them. Each is written by
// the commit that starts or ends what it stands for, so a run that has neither pays nothing.
import { indexRow, timeKey } from "@keelson/session";
import type { Timer } from "./timers.ts";
import type { Wait } from "./wait.ts";

/** A `timeout` is that of a wait for a signal, an approval or an external tool's result. */
export const UPCOMING_KINDS = ["schedule", "delayed", "sleep", "timeout"] as const;

/** What time alone can set off. */
export type UpcomingKind = (typeof UPCOMING_KINDS)[number];

/** Where to read what a row stands for. */
export interface UpcomingRow {
  readonly lane: string;
  /** The key of the timer's own value. A wait has none. */
  readonly timer?: string;
}

/** A call's own wait that time ends. */
export type TimedWait = Extract<Wait, { kind: "sleep" | "signal" | "approval" | "external" }> & {
  readonly until: number;
};

/** Whether a wait is listed as upcoming. Retries, polls and turns at a quota are the runtime's own affair. */
export function isTimed(wait: Wait): wait is TimedWait {
  return wait.until !== undefined && "invocationId" in wait && wait.kind !== "child";
}

/** What the end of a wait is listed as. */
export function kindOfWait({ kind }: TimedWait) {
  return kind === "sleep" ? "sleep" : "timeout";
}

/** The keys of the rows of a kind start with this, and go on with their time. */
export function upcomingFolder(kind: UpcomingKind): string {
  return `upcoming/${kind}/`;
}

/** The row of one of a lane's timers. */
export function upcomingTimerRow(lane: string, { kind, at, seq }: Timer) {
  return indexRow<UpcomingRow>(`${upcomingFolder(kind)}${timeKey(at)}/${timeKey(seq)}/${lane}`);
}

/** The row of a wait. A call's waits of one kind that end together share it. */
export function upcomingWaitRow(wait: TimedWait) {
  const { until, kind, invocationId } = wait;
  return indexRow<UpcomingRow>(
    `${upcomingFolder(kindOfWait(wait))}${timeKey(until)}/${kind}/${invocationId}`,
  );
}
