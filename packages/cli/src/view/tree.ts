import type { Entry } from "keelson";
import type { TreeNode } from "keelson/read";
import { oneLine } from "../text.ts";
import { authorOf, describeContent } from "./describe.ts";

const SUMMARY_CHARS = 60;

/** Draws the tree. Only a fork indents, so a long conversation stays in one column. */
export function* drawTree(nodes: readonly TreeNode[]): Generator<string> {
  const children = new Map<string | null, TreeNode[]>();
  for (const node of nodes) if (!children.get(node.parentId)?.push(node)) children.set(node.parentId, [node]);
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

/** An entry as a line of the tree has it. */
export function summarize(entry: Entry): string {
  return oneLine(describeEntry(entry), SUMMARY_CHARS);
}

function describeEntry(entry: Entry): string {
  if (entry.type === "custom") return `custom: ${entry.customType}`;
  if (entry.type !== "message") return `${entry.type.replace("_", " ")}: ${entry.summary}`;
  const { message } = entry;
  if (message.role === "toolResult") return `tool ${message.toolName}: ${describeContent(message)}`;
  const blocks = message.role === "assistant" ? message.content : [];
  const calls = blocks.flatMap((block) => (block.type === "toolCall" ? `→ ${block.name}` : []));
  return `${authorOf(message)}: ${[describeContent(message), ...calls].filter(Boolean).join(" ")}`;
}
