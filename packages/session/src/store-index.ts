// The index answers what is asked across sessions, such as who is due, without opening any. Its rows are ordinary
// values in one namespace, so the commit that changes a session changes its rows too, and they move with an export.
// A backend only has to scan that namespace in key order across its sessions.
import { value } from "./addresses.ts";

/** The values in this namespace are the rows of the store's index. */
export const INDEX_NAMESPACE = "keelson.index";

/** A row of the index. */
export const indexRow = <T>(key: string) => value<T>(INDEX_NAMESPACE, key);

/** The keys of the work that is due, now or later, start with this. */
export const DUE_PREFIX = "due/";

/** Unix milliseconds as text that sorts as the times do. */
export function timeKey(time: number): string {
  return String(Math.min(Math.max(Math.ceil(time), 0), Number.MAX_SAFE_INTEGER)).padStart(16, "0");
}

/**
 * Says that a session has work from the time `at` on, or with 0 at once. The row's value is that time.
 * @param pendingKey Names the work, as its value in the pending namespace does.
 */
export const dueRow = (at: number, pendingKey: string) =>
  indexRow<number>(`${DUE_PREFIX}${timeKey(at)}/${pendingKey}`);
