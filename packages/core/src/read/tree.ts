import {
  type Context,
  type Entry,
  entryLabel,
  laneHead,
  type Session,
  type SessionReader,
  takePage,
} from "@keelson/session";
import { previewOf } from "../preview.ts";
import { detached, PAGE_BYTES, whileWanted } from "./pages.ts";

/** A page of a branch, newest entry first. `next` is the `from` of the page before it in time. */
export interface EntryPage {
  readonly entries: readonly Entry[];
  readonly next?: string;
}

/** An entry's place in the tree, without its content. */
export interface TreeNode extends Pick<Entry, "id" | "parentId" | "timestamp"> {
  readonly summary: string;
  readonly label?: string;
  /** The lanes whose tip it is. */
  readonly lanes: readonly string[];
}

/** A stretch of a session's tree with no fork, label or lane tip inside it. */
export interface Branch {
  /** Its last entry. */
  readonly tipId: string;
  /** The `tipId` of the stretch that it grows from. */
  readonly parentId: string | null;
  readonly entryCount: number;
  /** The start of its first entry's text. */
  readonly preview: string;
  readonly endedAt: number;
  /** The lanes that stand at its tip. */
  readonly lanes: readonly string[];
  readonly label?: string;
}

/** How a tree is read. */
export interface TreeOptions {
  /** Puts an entry in a few words. Defaults to the start of its text. */
  readonly summarize?: (entry: Entry) => string;
}

/** A page of a branch, from an entry or else from a lane's tip. Large entries make it shorter than `limit`. */
export async function readEntries(
  reader: SessionReader,
  { lane, from, limit }: { readonly lane: string; readonly from?: string; readonly limit: number },
  context: Context,
): Promise<EntryPage> {
  const start = from ?? (await reader.getValue(laneHead(lane), context))?.tipId;
  const entries =
    typeof start === "string"
      ? await takePage(reader.walkBranch({ from: start, limit }, context), { maxBytes: PAGE_BYTES })
      : [];
  return { entries, next: entries.at(-1)?.parentId ?? undefined };
}

/** Every entry of a session, oldest first. Only a page of them is held whole at a time. */
export async function readTree(
  session: Session,
  { summarize = previewOf }: TreeOptions,
  context: Context,
): Promise<TreeNode[]> {
  const labels = new Map<string, string>();
  for await (const { key, value } of session.walkValues(entryLabel(""), context)) labels.set(key, value);
  const lanesAt = new Map<string | null, string[]>();
  for (const { key, value } of await session.scanValues(laneHead(""), context)) {
    lanesAt.set(value.tipId, [...(lanesAt.get(value.tipId) ?? []), key]);
  }
  const nodes: TreeNode[] = [];
  for await (const entry of whileWanted(session.walkEntries(context), context)) {
    const { id, parentId, timestamp } = entry;
    const summary = detached(summarize(entry));
    nodes.push({ id, parentId, timestamp, summary, label: labels.get(id), lanes: lanesAt.get(id) ?? [] });
  }
  return nodes;
}

/** A tree as its unbroken stretches, each after the one that it grows from. */
export function toBranches(nodes: readonly TreeNode[]): Branch[] {
  const childCounts = new Map<string | null, number>();
  for (const { parentId } of nodes) childCounts.set(parentId, (childCounts.get(parentId) ?? 0) + 1);

  const branches: Branch[] = [];
  const growing = new Map<string | null, Pick<Branch, "parentId" | "preview" | "entryCount">>();
  for (const { id, parentId, summary, timestamp, lanes, label } of nodes) {
    const before = growing.get(parentId) ?? { parentId, preview: summary, entryCount: 0 };
    growing.delete(parentId);
    const stretch = { ...before, entryCount: before.entryCount + 1 };
    if (childCounts.get(id) === 1 && lanes.length === 0 && label === undefined) growing.set(id, stretch);
    else branches.push({ ...stretch, tipId: id, endedAt: timestamp, lanes, label });
  }
  return branches;
}
