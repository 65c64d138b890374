// A walk reads any amount in bounded memory. It asks a backend for pages that are bounded in items and in bytes. A page
// ends with the item that reaches the bound, so it is never empty while there is more, however large an item is. Only
// an empty page, or a branch's own links, end a walk. So a backend that ignores `maxBytes` still gives every item.
import type { Entry } from "./entries.ts";
import { jsonSize } from "./json.ts";
import { countWhile } from "./sorted-map.ts";
import type { BranchQuery, PageBounds, PageQuery } from "./storage.ts";
import { nextTurn } from "./turns.ts";

/** The page that a walk asks for. Parsing one takes some milliseconds. */
export const WALK_PAGE = { limit: 500, maxBytes: 1024 * 1024 } as const;

/** For backends: the first of `items` that make a page. It takes no more from `items` than it returns. */
export function fitPage<T>(items: Iterable<T>, bounds: PageBounds, sizeOf?: (item: T) => number): T[] {
  const page: T[] = [];
  if (bounds.limit === 0) return page;
  const fills = pageFiller(page, bounds, sizeOf);
  for (const item of items) if (fills(item)) break;
  return page;
}

/** As `fitPage`, for items that are still to be read. */
export async function takePage<T>(items: AsyncIterable<T>, bounds: PageBounds): Promise<T[]> {
  const page: T[] = [];
  if (bounds.limit === 0) return page;
  const fills = pageFiller(page, bounds, jsonSize);
  for await (const item of items) if (fills(item)) break;
  return page;
}

/** Gives a function that adds an item to `page`, and says whether that is now full. */
function pageFiller<T>(page: T[], { limit, maxBytes }: PageBounds, sizeOf?: (item: T) => number) {
  let bytes = 0;
  return (item: T): boolean => {
    if (page.push(item) === limit) return true;
    if (maxBytes === undefined || !sizeOf) return false;
    bytes += sizeOf(item);
    return bytes >= maxBytes;
  };
}

/** For backends: answers a page query from items that are in `seq` order. */
export function selectPage<T extends { readonly seq: number }>(
  items: readonly T[],
  page: PageQuery & PageBounds,
  sizeOf?: (item: T) => number,
): T[] {
  const { cursor = 0, limit = items.length } = page;
  const start = countWhile(items.length, (index) => (items[index]?.seq ?? 0) <= cursor);
  return fitPage(items.slice(start, start + limit), page, sizeOf);
}

/** The items of each page that `read` gives, up to an empty one. Other work gets a turn between pages. */
export async function* walkPages<T>(read: (last: T | undefined) => Promise<readonly T[]>): AsyncIterable<T> {
  for (let last: T | undefined; ; ) {
    const page = await read(last);
    if (page.length === 0) return;
    if (last !== undefined) await nextTurn();
    for (const item of page) yield item;
    last = page.at(-1);
  }
}

/** The same items, with a turn for other work after each page's worth. */
export async function* inTurns<T>(items: AsyncIterable<T>): AsyncIterable<T> {
  let [count, bytes] = [0, 0];
  for await (const item of items) {
    yield item;
    bytes += jsonSize(item);
    if (++count < WALK_PAGE.limit && bytes < WALK_PAGE.maxBytes) continue;
    [count, bytes] = [0, 0];
    await nextTurn();
  }
}

type ScanBranch = (query: BranchQuery & PageBounds) => Promise<Entry[]>;

/** The entries that `query` selects. */
export function walkBranch(scan: ScanBranch, query: Omit<BranchQuery, "cursor">): AsyncIterable<Entry> {
  return query.order === "oldestFirst" ? walkFromRoot(scan, query) : walkFromTip(scan, query);
}

function walkFromTip(scan: ScanBranch, query: BranchQuery): AsyncIterable<Entry> {
  let wanted = query.limit ?? Number.POSITIVE_INFINITY;
  return walkPages(async (last) => {
    const from = last ? parentWithin(query, last) : query.from;
    if (from === null || (last && wanted === 0)) return [];
    const page = await scan({ ...query, ...WALK_PAGE, from, limit: Math.min(wanted, WALK_PAGE.limit) });
    wanted -= page.length;
    return page;
  });
}

/** Links lead only to the root. So a first pass finds the pages, and a second reads them in reverse. */
async function* walkFromRoot(scan: ScanBranch, query: BranchQuery): AsyncIterable<Entry> {
  const newestFirst = { ...query, order: "newestFirst" } as const;
  const pages: { readonly from: string; readonly limit: number }[] = [];
  let oldest: Entry[] = [];
  for (let from: string | null = query.from; from !== null; ) {
    if (pages.length > 0) await nextTurn();
    const entries: Entry[] = await scan({ ...newestFirst, ...WALK_PAGE, from });
    const last = entries.at(-1);
    if (!last) break;
    // The second pass asks by count, so it gets the same entries however a backend measures bytes.
    pages.push({ from, limit: entries.length });
    oldest = entries;
    from = parentWithin(query, last);
  }
  let wanted = query.limit ?? Number.POSITIVE_INFINITY;
  for (const [index, page] of pages.reverse().entries()) {
    if (index > 0) await nextTurn();
    for (const entry of (index === 0 ? oldest : await scan({ ...newestFirst, ...page })).toReversed()) {
      if (wanted-- === 0) return;
      yield entry;
    }
  }
}

function parentWithin({ stopAtId, stopAtType }: BranchQuery, entry: Entry): string | null {
  return entry.id === stopAtId || entry.type === stopAtType ? null : entry.parentId;
}
