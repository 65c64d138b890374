// Which entries and calls hold the same content as one entry. These links are the runtime's own copying. A model or a
// tool that quotes something makes no link, and no search for text is made, which could erase a stranger's equal words.
import type { Node, Outline, Subagent } from "./outline.ts";

/** All that has to go with an entry. */
export interface Reach {
  /** The entries whose whole content goes. */
  readonly entries: ReadonlySet<Node>;
  /** The invocation ids of the calls whose arguments go. */
  readonly calls: ReadonlySet<string>;
  /** The subagents whose answers go. */
  readonly answered: ReadonlySet<Subagent>;
}

/** Follows the links from an entry, both ways. */
export function reachOf(target: Node | undefined, { subagents }: Outline): Reach {
  const entries = new Set(target ? [target] : []);
  const calls = new Set<string>();
  const answered = new Set<Subagent>();
  const byCall = new Map(subagents.map((subagent) => [subagent.id, subagent]));
  const byTask = new Map(subagents.map((subagent) => [subagent.task, subagent]));
  // The answer of a subagent's own subagent can be the answer of both.
  const byAnswer = new Map<Node, Subagent[]>();
  for (const subagent of subagents)
    for (const node of subagent.answers) byAnswer.set(node, [...(byAnswer.get(node) ?? []), subagent]);

  // The loop also comes to the entries that it adds.
  for (const node of entries) {
    const taskOf = byTask.get(node);
    if (taskOf) calls.add(taskOf.id);
    for (const { id } of node.results ?? []) {
      calls.add(id);
      const task = byCall.get(id)?.task;
      if (task) entries.add(task);
    }
    for (const subagent of byAnswer.get(node) ?? []) {
      if (answered.has(subagent)) continue;
      answered.add(subagent);
      for (const answer of subagent.answers) entries.add(answer);
    }
  }
  return { entries, calls, answered };
}

/** These entries, and then, oldest first, all that follow one of them on a branch or in a summary of a branch. */
export function andAfter(first: Iterable<Node>, { nodes }: Outline, viaSummaries: boolean): Set<Node> {
  const found = new Set(first);
  for (const node of nodes.values()) {
    const { parent, summarizes } = node;
    if ((parent && found.has(parent)) || (viaSummaries && summarizes && found.has(summarizes)))
      found.add(node);
  }
  return found;
}
