import type { EntryType } from "./entries.ts";
import { EntryNotFound } from "./errors.ts";
import { fitPage } from "./pages.ts";
import type { BranchQuery, PageBounds } from "./storage.ts";

/** The part of an entry that a branch scan looks at. */
export interface BranchNode {
  readonly id: string;
  readonly parentId: string | null;
  readonly type: EntryType;
  readonly customType?: string | undefined;
}

/**
 * For backends: answers a branch query by walking parent links, and visits no more nodes than it must.
 * @param find Looks a node up. It gets `child` when it is asked for a parent, so that it can report a broken link.
 * @param sizeOf The size of a node's entry, for `maxBytes`.
 */
export function selectBranch<T extends BranchNode>(
  query: BranchQuery & PageBounds,
  find: (id: string, child?: T) => T | undefined,
  sizeOf?: (node: T) => number,
): T[] {
  const need = (id: string, child?: T) => {
    const node = find(id, child);
    if (!node) throw new EntryNotFound(id);
    return node;
  };
  const next = (node: T) =>
    node.parentId === null || node.id === query.stopAtId || node.type === query.stopAtType
      ? undefined
      : need(node.parentId, node);
  const matches = (node: T) =>
    (query.type === undefined || node.type === query.type) &&
    (query.customType === undefined || node.customType === query.customType);

  const from = need(query.from);
  const cursor = query.cursor === undefined ? undefined : need(query.cursor);
  function* walk(start: T | undefined, endId?: string) {
    for (let node = start; node && node.id !== endId; node = next(node)) if (matches(node)) yield node;
  }
  if (query.order === "oldestFirst") return [...walk(from, cursor?.id)].reverse().slice(0, query.limit);
  return fitPage(walk(cursor ? next(cursor) : from), query, sizeOf);
}
