import { type Entry, entryLabel, laneHead, type Session } from "keelson";
import { oneLine } from "../text.ts";
import { describeContent } from "./describe.ts";

/** An entry's place in the tree, without its content. */
export interface TreeNode {
  readonly id: string;
  readonly parentId: string | null;
  readonly summary: string;
  readonly label?: string;
  /** The lanes whose tip it is. */
  readonly lanes: readonly string[];
}

const PAGE_ENTRIES = 200;
const SUMMARY_CHARS = 60;

/** Every entry of a session, oldest first. Only a page of them is held whole at a time. */
export async function readTree(session: Session): Promise<TreeNode[]> {
  const labels = new Map((await session.scanValues(entryLabel(""))).map(({ key, value }) => [key, value]));
  const tips = group(await session.scanValues(laneHead("")), ({ value }) => value.tipId);
  const nodes: TreeNode[] = [];
  let page: Entry[] = [];
  do {
    page = await session.scanEntries({ limit: PAGE_ENTRIES, cursor: page.at(-1)?.seq });
    for (const entry of page) {
      const { id, parentId } = entry;
      const lanes = tips.get(id)?.map(({ key }) => key) ?? [];
      nodes.push({
        id,
        parentId,
        summary: oneLine(summarize(entry), SUMMARY_CHARS),
        label: labels.get(id),
        lanes,
      });
    }
  } while (page.length === PAGE_ENTRIES);
  return nodes;
}

/** Draws the tree. Only a fork indents, so a long conversation stays in one column. */
export function* drawTree(nodes: readonly TreeNode[]): Generator<string> {
  const children = group(nodes, ({ parentId }) => parentId);
  // A stack, because a branch can be deeper than the call stack.
  const stack: { node: TreeNode; lead: string; indent: string }[] = [];
  const pushChildren = (parentId: string | null, indent: string) => {
    const siblings = children.get(parentId) ?? [];
    for (const [index, node] of siblings.toReversed().entries()) {
      const [lead, rail] = siblings.length === 1 ? ["", ""] : index === 0 ? ["└─ ", "   "] : ["├─ ", "│  "];
      stack.push({ node, lead: indent + lead, indent: indent + rail });
    }
  };
  pushChildren(null, "");
  for (let next = stack.pop(); next; next = stack.pop()) {
    const { id, summary, label, lanes } = next.node;
    const marks = [label && `[${label}]`, lanes.length > 0 && `← ${lanes.join(", ")}`].filter(Boolean);
    yield `${oneLine(id)}  ${next.lead}${[summary, ...marks].map((part) => oneLine(String(part))).join("  ")}`;
    pushChildren(id, next.indent);
  }
}

function summarize(entry: Entry): string {
  if (entry.type === "custom") return `custom: ${entry.customType}`;
  if (entry.type !== "message") return `${entry.type.replace("_", " ")}: ${entry.summary}`;
  const { message } = entry;
  if (message.role === "toolResult") return `tool ${message.toolName}: ${describeContent(message)}`;
  const blocks = message.role === "assistant" ? message.content : [];
  const calls = blocks.flatMap((block) => (block.type === "toolCall" ? `→ ${block.name}` : []));
  return `${message.role}: ${[describeContent(message), ...calls].filter(Boolean).join(" ")}`;
}

function group<Item, Key>(items: readonly Item[], keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}
