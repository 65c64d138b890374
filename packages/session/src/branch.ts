import type { EntryType } from "./entries.ts";
import { EntryNotFound } from "./errors.ts";
import type { BranchQuery } from "./storage.ts";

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
 */
export function selectBranch<T extends BranchNode>(
  query: BranchQuery,
  find: (id: string, child?: T) => T | undefined,
): T[] {
  const { limit = Number.POSITIVE_INFINITY, order = "newestFirst" } = query;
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
  const found: T[] = [];
  if (order === "oldestFirst") {
    for (let node: T | undefined = from; node && node.id !== cursor?.id; node = next(node)) {
      if (matches(node)) found.push(node);
    }
    return found.reverse().slice(0, limit);
  }
  for (let node = cursor ? next(cursor) : from; node && found.length < limit; node = next(node)) {
    if (matches(node)) found.push(node);
  }
  return found;
}
