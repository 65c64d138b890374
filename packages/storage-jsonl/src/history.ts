// Most rows of the index are history: every run leaves some, for good. The others are about work that is still to do,
// and are few. A host asks only for those, so only those are kept in the log, and it never holds or reads the history.
import { folderQueries, HISTORY_PREFIXES, type IndexQuery } from "@keelson/session";

/** A session's rows of the index. */
export type Rows = readonly (readonly [key: string, value: unknown])[];

/** A session's rows that are not history. */
export interface WorkRows {
  readonly rows: Rows;
  /** Whether it has others. */
  readonly hasHistory: boolean;
}

/** If a key is among the history, the first key after that part of it. */
export function endOfHistory(key: string): string | undefined {
  // Each prefix ends with a slash, and "0" follows that.
  return HISTORY_PREFIXES.find((prefix) => key.startsWith(prefix))?.replace(/\/$/, "0");
}

/** Leaves the history out of some rows. */
export function withoutHistory(all: Rows): WorkRows {
  const rows = all.filter(([key]) => endOfHistory(key) === undefined);
  return { rows, hasHistory: rows.length < all.length };
}

/** Whether a query may select any of the history. */
export function reachesHistory(query: IndexQuery): boolean {
  return folderQueries(query).some(({ prefix = "" }) =>
    HISTORY_PREFIXES.some((history) => prefix.startsWith(history) || history.startsWith(prefix)),
  );
}
