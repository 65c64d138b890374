import { setImmediate } from "node:timers/promises";
import { type Context, type Entry, entryLabel, laneHead, messageText, type Session } from "keelson";
import type { Branch } from "../protocol.ts";

const PAGE_SIZE = 500;
const PREVIEW_CHARS = 160;

interface Node extends Pick<Entry, "id" | "parentId" | "timestamp"> {
  readonly preview: string;
  childCount: number;
}

/** The start of what an entry says, on one line. */
export function previewOf(entry: Entry): string {
  // Cloned, because a slice would keep the whole text alive.
  return structuredClone(textOf(entry).slice(0, PREVIEW_CHARS).replace(/\s+/g, " ").trim().toWellFormed());
}

function textOf(entry: Entry): string {
  if (entry.type === "custom") return entry.customType;
  if (entry.type !== "message") return entry.summary;
  const { message } = entry;
  const call = message.role === "assistant" && message.content.find((block) => block.type === "toolCall");
  return messageText(message) || (call ? `Calls ${call.name}` : "");
}

/** A session's tree as its unbroken stretches, each after the one that it grows from. */
export async function readTree(session: Session, context: Context): Promise<Branch[]> {
  const nodes = await readNodes(session, context);
  const labels = new Map(
    (await session.scanValues(entryLabel(""), context)).map((row) => [row.key, row.value]),
  );
  const lanesAt = new Map<string | null, string[]>();
  for (const { key, value } of await session.scanValues(laneHead(""), context)) {
    lanesAt.set(value.tipId, [...(lanesAt.get(value.tipId) ?? []), key]);
  }

  const branches: Branch[] = [];
  const growing = new Map<string | null, Pick<Branch, "parentId" | "preview" | "entryCount">>();
  for (const { id, parentId, preview, timestamp, childCount } of nodes) {
    const before = growing.get(parentId) ?? { parentId, preview, entryCount: 0 };
    growing.delete(parentId);
    const stretch = { ...before, entryCount: before.entryCount + 1 };
    const [lanes, label] = [lanesAt.get(id), labels.get(id)];
    if (childCount === 1 && !lanes && label === undefined) growing.set(id, stretch);
    else branches.push({ ...stretch, tipId: id, endedAt: timestamp, lanes: lanes ?? [], label });
  }
  return branches;
}

async function readNodes(session: Session, context: Context): Promise<Iterable<Node>> {
  const nodes = new Map<string | null, Node>();
  for (let cursor = 0; ; ) {
    const page = await session.scanEntries({ cursor, limit: PAGE_SIZE }, context);
    for (const entry of page) {
      const { id, parentId, timestamp } = entry;
      nodes.set(id, { id, parentId, timestamp, preview: previewOf(entry), childCount: 0 });
      const parent = nodes.get(parentId);
      if (parent) parent.childCount++;
      cursor = entry.seq;
    }
    if (page.length < PAGE_SIZE) return nodes.values();
    await setImmediate(undefined, { signal: context.abortSignal });
  }
}
