// For backends: what a listing says of a session besides its id.
//
// A session's standing follows from which of a few kinds of value it holds, called marks. So a backend that works it
// out again in each commit that touches a mark, and after an import or a migration, can never disagree with the session.

import { type ValueAddress, value } from "./addresses.ts";
import { laneHead, PENDING_NAMESPACE } from "./reserved.ts";
import { operationRow, runPrefix } from "./run-rows.ts";
import type { SessionStanding, SessionStatus } from "./session-info.ts";
import { INDEX_NAMESPACE, indexRow } from "./store-index.ts";
import type { Write } from "./writes.ts";

/** Stands for the values of its namespace whose keys start with its key. */
export type Mark = Pick<ValueAddress<unknown>, "namespace" | "key">;

/** This row is there from the failure of a run on `main` until that lane's next run. It holds the run's id. */
export const LAST_RUN_FAILED = indexRow<string>("failed");

const PENDING = value(PENDING_NAMESPACE);

/** A pending session has the first of these statuses whose mark it holds. Any other session is `idle`. */
export const STATUS_MARKS: readonly (readonly [SessionStatus, Mark])[] = [
  ["set_aside", value(PENDING_NAMESPACE, "aside")],
  ["waiting", indexRow(runPrefix("waiting", undefined))],
  ["waiting", operationRow("waiting")],
  ["aborting", indexRow(runPrefix("aborting", undefined))],
  ["aborting", operationRow("aborting")],
  ["resumable", value(PENDING_NAMESPACE, "lane/")],
];

/** All the marks. */
export const MARKS: readonly Mark[] = [PENDING, LAST_RUN_FAILED, ...STATUS_MARKS.map(([, mark]) => mark)];

/** A session's standing, given a way to ask whether it holds any value of a mark. */
export function standingOf(holds: (mark: Mark) => boolean): SessionStanding {
  const pending = holds(PENDING);
  const found = pending ? STATUS_MARKS.find(([, mark]) => holds(mark)) : undefined;
  return { pending, status: found?.[0] ?? "idle", lastRunFailed: holds(LAST_RUN_FAILED) };
}

/** The standing of a session whose marks are all among these addresses. */
export function standingAmong(addresses: readonly Mark[]): SessionStanding {
  return standingOf((mark) => addresses.some((address) => isUnder(mark, address)));
}

/** Whether a write sets or deletes a mark. */
export function isMarkWrite<T extends Write>(write: T): write is T & Mark {
  return (write.type === "set" || write.type === "delete") && MARKS.some((mark) => isUnder(mark, write));
}

/** Whether an address is one of those that a mark stands for. */
export function isUnder(mark: Mark, { namespace, key }: Mark): boolean {
  return namespace === mark.namespace && key.startsWith(mark.key);
}

/** A host writes these when it only opens a session, or brings one of format 1 up to date. */
const UPKEEP: readonly string[] = ["keelson.exits", INDEX_NAMESPACE, laneHead("").namespace];

/** Whether a commit moves its session's `activeAt`. */
export function isActivity(writes: readonly Write[]): boolean {
  return writes.some((write) => !("namespace" in write && UPKEEP.includes(write.namespace)));
}

const STEP_INTERVAL_MS = 1000;

/**
 * Spares a backend that orders sessions by `activeAt` from moving one at each step of a run. The start and the end of
 * an operation touch a mark, so the time lags only while one is open, and by less than a second.
 */
export class ActivityPace {
  #countedAt = Number.NEGATIVE_INFINITY;

  /** Whether this commit, of the one session that this is for, is to store the time. */
  counts(writes: readonly Write[], now: number): boolean {
    if (!isActivity(writes)) return false;
    const isRecent = Math.abs(now - this.#countedAt) < STEP_INTERVAL_MS;
    if (isRecent && writes.some(isOfOperation) && !writes.some(isMarkWrite)) return false;
    this.#countedAt = now;
    return true;
  }
}

function isOfOperation(write: Write): boolean {
  return "namespace" in write && write.namespace.startsWith("keelson.op.");
}
