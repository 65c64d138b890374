// What a redaction needs to know of the operations that have ended.
import type { Context, Session } from "@keelson/session";
import { addresses } from "../state/addresses.ts";
import { type Node, type Outline, pathFrom } from "./outline.ts";
import { andAfter } from "./reach.ts";

/** An operation, and the entries that it put on its lane. */
export interface Placement {
  readonly tip: Node | undefined;
  /** Newest first. */
  readonly placed: readonly Node[];
}

/** By operation id. An operation placed those entries above its last tip that are younger than its admission. */
export async function readPlacements(
  session: Session,
  { nodes }: Outline,
  context: Context,
): Promise<Map<string, Placement>> {
  const starts = new Map<string, number>();
  for await (const { key, seq } of session.walkValues(addresses.admission(""), context)) starts.set(key, seq);
  const placements = new Map<string, Placement>();
  for await (const { key, value: result } of session.walkValues(addresses.result(""), context)) {
    const startSeq = starts.get(key) ?? 0;
    const tip = nodes.get(result.tipId ?? "");
    const placed: Node[] = [];
    for (const node of pathFrom(tip)) {
      if (node.seq < startSeq) break;
      placed.push(node);
    }
    placements.set(key, { tip, placed });
  }
  return placements;
}

/** These entries, and those that follow one of them before anybody says anything more, as a retry's do. */
export function andRetries(first: Iterable<Node>, { nodes }: Outline): Set<Node> {
  const found = new Set(first);
  for (const node of nodes.values())
    if (node.kind !== "user" && node.parent && found.has(node.parent)) found.add(node);
  return found;
}

/**
 * Whether no other run's message came with the erased one's `metadata`. If one did, it is a fact about both, such as
 * their tenant, and the other's runs still need it. A subagent, a report and a run with no prompt only inherit theirs.
 */
export function ownsMetadata(
  target: Node | undefined,
  outline: Outline,
  placements: Iterable<Placement>,
): boolean {
  if (!target?.hasMetadata) return false;
  const heirs = andAfter(
    outline.subagents.flatMap(({ task }) => task ?? []),
    outline,
    false,
  );
  const isPerson = (node: Node) => node.kind === "user" && node.reportOf === undefined;
  if (heirs.has(target) || !isPerson(target)) return false;
  for (const { placed } of placements) {
    const isPrompted = placed
      .slice(placed.findLastIndex(({ kind }) => kind === "assistant") + 1)
      .some(isPerson);
    if (placed.includes(target) || !isPrompted) for (const node of placed) heirs.add(node);
  }
  return [...outline.nodes.values()].every(
    (node) => !node.hasMetadata || node === target || heirs.has(node) || !isPerson(node),
  );
}
