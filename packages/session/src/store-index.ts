// The index answers what is asked across sessions, such as who is due, without opening any. Its rows are ordinary
// values in one namespace, so the commit that changes a session changes its rows too, and they move with an export.
// A backend only has to scan that namespace in key order across its sessions.
import { value } from "./addresses.ts";
import { WALK_PAGE } from "./pages.ts";
import type { IndexQuery, IndexRow } from "./storage.ts";
import { nextTurn } from "./turns.ts";
import type { AddingWrite, Write } from "./writes.ts";

/** The values in this namespace are the rows of the store's index. */
export const INDEX_NAMESPACE = "keelson.index";

/** A row of the index. */
export const indexRow = <T>(key: string) => value<T>(INDEX_NAMESPACE, key);

/** The keys of the work that is due, now or later, start with this. */
export const DUE_PREFIX = "due/";

/** Marks a session that a host has set aside, and holds when. */
export const ASIDE_ROW = indexRow<number>("aside");

/** The keys of the rows that tell of runs and their spending start with these. Most stay for good, and no host reads them. */
export const HISTORY_PREFIXES: readonly string[] = ["run/", "actor/", "spend/"];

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

/** Reads a page of the index. */
export type ScanIndex = (query: IndexQuery) => Promise<IndexRow[]>;

/** The pages of a scan, of which the first has `firstLimit` rows. The last is returned, so its reader knows at once. */
export async function* indexPages(
  scan: ScanIndex,
  query: IndexQuery,
  firstLimit: number = WALK_PAGE.limit,
): AsyncGenerator<IndexRow[], IndexRow[]> {
  for (let [limit, cursor] = [firstLimit, query.cursor]; ; limit = Math.min(2 * limit, WALK_PAGE.limit)) {
    const page = await scan({ ...query, limit, cursor });
    if (page.length < limit) return page;
    yield page;
    cursor = page.at(-1);
    await nextTurn();
  }
}

/** Every row of a scan, in bounded memory. */
export async function* walkIndex(scan: ScanIndex, query: IndexQuery): AsyncIterable<IndexRow> {
  for (const pages = indexPages(scan, query); ; ) {
    const { value: page, done } = await pages.next();
    yield* page;
    if (done) return;
  }
}
