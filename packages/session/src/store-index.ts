// The index answers what is asked across sessions, such as who is due, without opening any. Its rows are ordinary
// values in one namespace, so the commit that changes a session changes its rows too, and they move with an export.
// A backend only has to scan that namespace in key order across its sessions.
import { value } from "./addresses.ts";
import type { AddingWrite, Write } from "./writes.ts";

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

/** A write that sets a value. */
export type SetWrite = Extract<AddingWrite, { readonly type: "set" }>;

/** For backends: whether a write sets or deletes a row of the index. */
export function isIndexWrite<T extends Write>(
  write: T,
): write is T & (SetWrite | { readonly type: "delete"; readonly key: string }) {
  return (write.type === "set" || write.type === "delete") && write.namespace === INDEX_NAMESPACE;
}

/**
 * The rows that a session of format 1 gains, given the keys of its pending values. Only the runtime can tell when
 * each piece of work is due, so all of it is due at once: that is early and never late, and its first drive corrects it.
 */
export function migrationWrites(pendingKeys: Iterable<string>): SetWrite[] {
  return Array.from(pendingKeys, (pendingKey) => {
    const { namespace, key } = dueRow(0, pendingKey);
    return { type: "set", namespace, key, value: 0 };
  });
}
