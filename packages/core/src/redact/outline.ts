// How a session's entries hang together, without their content. It takes a few words for each entry.
import {
  type Context,
  type Entry,
  type EntryType,
  isJsonObject,
  laneHead,
  lanePins,
  type Message,
  type Session,
} from "@keelson/session";
import { BACKGROUND_TOOLS } from "../context/reports.ts";
import { addresses } from "../state/addresses.ts";

/** One entry. */
export interface Node {
  readonly id: string;
  readonly seq: number;
  readonly parent: Node | undefined;
  readonly kind: Message["role"] | Exclude<EntryType, "message">;
  /** Of a response: the results of its calls. */
  readonly results?: Node[];
  /** Of a tool result: its call. */
  readonly call?: { readonly response: Node; readonly id: string };
  /** The lane of the background subagent whose answer it brings. */
  readonly reportOf?: string;
  /** Of a branch summary: the tip of the branch that it tells of. */
  readonly summarizes?: Node;
  /** It is a summary that says something. */
  readonly isSummary: boolean;
  /** It has the `metadata` that the outline was asked to look for. */
  readonly hasMetadata: boolean;
}

/** The run of a subagent. Its task and its answer are stored both on its own lane and on its caller's. */
export interface Subagent {
  readonly lane: string;
  /** Of its call, of that call's result, and of its run. */
  readonly id: string;
  readonly task: Node | undefined;
  /** Every entry that holds its answer, on either lane. */
  readonly answers: Node[];
}

/** A session's entries by id, oldest first, and its subagents. */
export interface Outline {
  readonly nodes: ReadonlyMap<string, Node>;
  readonly subagents: readonly Subagent[];
}

/** @param isMetadata Whether an entry's `metadata` is the one to look for. */
export async function readOutline(
  session: Session,
  isMetadata: (metadata: unknown) => boolean,
  context: Context,
): Promise<Outline> {
  const nodes = new Map<string, Node>();
  for await (const entry of session.walkEntries(context)) {
    const node = nodeOf(entry, nodes, entry.type === "message" && isMetadata(entry.metadata));
    node.call?.response.results?.push(node);
    nodes.set(node.id, node);
  }
  const byLane = new Map<string, Subagent>();
  // A fork has no results, so subagents are known by their lanes.
  for await (const { key: lane, value: pins } of session.walkValues(lanePins(""), context)) {
    if (pins.profile === undefined || !lane.startsWith(`${pins.profile}/`)) continue;
    byLane.set(lane, await readSubagent(session, lane, lane.slice(pins.profile.length + 1), nodes, context));
  }
  for (const node of nodes.values()) if (node.reportOf) byLane.get(node.reportOf)?.answers.push(node);
  return { nodes, subagents: [...byLane.values()] };
}

/** An entry and those above it, nearest first. */
export function* pathFrom(start: Node | undefined): Iterable<Node> {
  for (let node = start; node; node = node.parent) yield node;
}

function nodeOf(entry: Entry, nodes: ReadonlyMap<string, Node>, hasMetadata: boolean): Node {
  const { id, seq } = entry;
  const parent = nodes.get(entry.parentId ?? "");
  const isSummary = "summary" in entry && entry.summary !== "" && entry.redactedAt === undefined;
  const node = { id, seq, parent, isSummary, hasMetadata };
  if (entry.type === "branch_summary")
    return { ...node, kind: entry.type, summarizes: nodes.get(entry.fromId ?? "") };
  if (entry.type !== "message") return { ...node, kind: entry.type };
  const { message } = entry;
  if (message.role === "assistant") return { ...node, kind: message.role, results: [] };
  if (message.role === "user") return { ...node, kind: message.role, reportOf: message.subagent?.lane };
  const response = parent?.kind === "assistant" ? parent : parent?.call?.response;
  const call = response && { response, id: message.toolCallId };
  const reportOf = message.toolName === BACKGROUND_TOOLS.wait ? laneNamedBy(message) : undefined;
  return { ...node, kind: message.role, call, reportOf };
}

/** The lane that a result's `details` name, as those of a subagent's do. */
export function laneNamedBy(message: Message): string | undefined {
  const details = message.role === "toolResult" ? message.details : undefined;
  return isJsonObject(details) && typeof details.lane === "string" ? details.lane : undefined;
}

async function readSubagent(
  session: Session,
  lane: string,
  id: string,
  nodes: ReadonlyMap<string, Node>,
  context: Context,
): Promise<Subagent> {
  const result = await session.getValue(addresses.result(id), context);
  const tipId = (result ?? (await session.getValue(laneHead(lane), context)))?.tipId;
  const path = [...pathFrom(nodes.get(tipId ?? ""))];
  const response = path.find(({ kind }) => kind === "assistant");
  const answers = response ? [response, ...(response.results ?? [])] : [];
  const reportsTo = result
    ? result.reportsTo
    : (await session.getValue(addresses.meta(id), context))?.background;
  // The result of a call that starts a background subagent is only a receipt.
  const callResult = reportsTo === undefined ? nodes.get(id) : undefined;
  return { lane, id, task: path.at(-1), answers: answers.concat(callResult ?? []) };
}
