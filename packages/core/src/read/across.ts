// What the lists across sessions share: their query, and finding the first rows of the index for a prefix of ids.
import { compareKeys, type IndexRow, InvalidInput, indexPages, type ScanIndex } from "@keelson/session";

/** The fields of an `AcrossQuery`. */
export const ACROSS = ["prefix", "limit", "cursor"] as const;

const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 1000;

/** Selects a page of a list across sessions. */
export interface AcrossQuery {
  /** Only the sessions whose id starts with this. */
  readonly prefix?: string;
  /** From 1 to 1,000. Defaults to 50. */
  readonly limit?: number;
  /** The `cursor` of the page before. */
  readonly cursor?: string;
}

/** A query's `prefix` and `limit`. @throws InvalidInput */
export function checkAcross({ prefix = "", limit = DEFAULT_LIMIT }: AcrossQuery) {
  if (typeof prefix !== "string") throw new InvalidInput("prefix is not text. Pass the start of some ids.");
  if (!Number.isInteger(limit) || limit < 1 || limit > MAX_LIMIT)
    throw new InvalidInput(
      `limit is ${limit}. Pass a whole number from 1 to ${MAX_LIMIT}, and page by cursor.`,
    );
  return { prefix, limit };
}

/** The error for a cursor that no page of these items gave. */
export function badCursor(items: string): InvalidInput {
  return new InvalidInput(`cursor is not one of a page of ${items}. Pass the cursor of the page before.`);
}

/** Where a row stands among those of some folders. Its `name` is what follows its folder. */
export interface RowPlace {
  readonly name: string;
  readonly sessionId: string;
}

interface Search {
  readonly folders: readonly string[];
  readonly prefix: string;
  readonly after: RowPlace | undefined;
  readonly count: number;
  isWanted?(row: IndexRow): boolean;
}

/**
 * The first rows of some folders, by name. Going by name is quick if a prefix has many of the store's rows, and going
 * through its sessions is quick if it has few sessions. The two take turns, and the first to finish answers.
 */
export async function firstRows(scan: ScanIndex, search: Search): Promise<(IndexRow & RowPlace)[]> {
  const { folders, prefix, after, count, isWanted = () => true } = search;
  const range = { folders, from: after?.name };
  const byName = indexPages(scan, range, prefix === "" ? count + 1 : undefined);
  const bySession = prefix === "" ? undefined : indexPages(scan, { ...range, sessionPrefix: prefix });
  const nameOf = (key: string) => key.slice(folders.find((folder) => key.startsWith(folder))?.length);
  const wanted = (rows: readonly IndexRow[]) =>
    rows
      .filter((row) => row.sessionId.startsWith(prefix) && isWanted(row))
      .map((row) => ({ ...row, name: nameOf(row.key) }))
      .filter((row) => !after || compare(row, after) > 0);
  const first: (IndexRow & RowPlace)[] = [];
  let best: typeof first = [];
  for (;;) {
    const next = await byName.next();
    first.push(...wanted(next.value));
    if (next.done || first.length >= count) return first.slice(0, count);
    const own = await bySession?.next();
    if (!own) continue;
    best = [...best, ...wanted(own.value)].sort(compare).slice(0, count);
    if (own.done) return best;
  }
}

function compare(a: RowPlace, b: RowPlace): number {
  return compareKeys(a.name, b.name) || compareKeys(a.sessionId, b.sessionId);
}
