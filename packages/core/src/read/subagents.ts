import { type Context, laneHead, lanePins, type Session } from "@keelson/session";
import { HAS_EVERYTHING, type OperationStatus, operationStatus } from "../classify.ts";
import { previewOf } from "../preview.ts";
import { addresses } from "../state/addresses.ts";
import type { ClassifiedOperation } from "../state/family.ts";
import { type Delegation, type DelegationEnd, spendIn } from "../state/marks.ts";
import { detached, whileWanted } from "./pages.ts";

/** A run that a tool call has started on another lane. */
export interface Subagent
  extends Omit<Delegation, "taskId" | "parent">,
    Pick<DelegationEnd, "tokens" | "costUsd" | "unpricedTokens"> {
  readonly runId: string;
  /** Format 1 kept this only while the run was open. */
  readonly parent?: Delegation["parent"];
  /** A fork copies a subagent's lane but not its run, so there it is `unknown`. */
  readonly status: OperationStatus | "set_aside" | DelegationEnd["status"] | "unknown";
  readonly endedAt?: number;
}

/** Which subagents are read, and how the open ones stand. */
export interface SubagentQuery {
  /** The session's open operations, by lane. */
  readonly operations: ReadonlyMap<string, ClassifiedOperation | undefined>;
  readonly now: number;
  /** Only those of the calls with these ids. */
  readonly calls?: ReadonlySet<string>;
}

/** A session's subagents, oldest first. It takes three scans, however many there are. */
export async function readSubagents(
  session: Session,
  query: SubagentQuery,
  context: Context,
): Promise<Subagent[]> {
  return (await findSubagents(session, query, context)).subagents;
}

/** As `readSubagents`, with the run ids of those that have a stored link to their call. */
export async function findSubagents(
  session: Session,
  { operations, now, calls }: SubagentQuery,
  context: Context,
): Promise<{ subagents: Subagent[]; linkedIds: ReadonlySet<string> }> {
  const standingOf = (lane: string, runId: string) => {
    const open = operations.get(lane);
    if (open?.meta.id !== runId) return undefined;
    const { status } = operationStatus(open, HAS_EVERYTHING, now);
    return { status, ...spendIn(open.state.tally) };
  };
  const ends = new Map<string, DelegationEnd>();
  for await (const { key, value } of session.walkValues(addresses.delegationEnd(""), context))
    ends.set(key, value);

  const found = new Map<string, Subagent>();
  for await (const { key: runId, value } of session.walkValues(addresses.delegation(""), context)) {
    const { taskId: _, ...delegation } = value;
    const standing = ends.get(runId) ?? standingOf(value.lane, runId) ?? JUST_BEGUN;
    if (calls?.has(value.invocationId) !== false) found.set(runId, { ...delegation, runId, ...standing });
  }
  const linkedIds = new Set(found.keys());

  // Format 1 and forks have no link, but a subagent's lane is named after its tool and its call, and its run after the call.
  for await (const { key: lane, value } of whileWanted(session.walkValues(lanePins(""), context), context)) {
    const name = value.profile;
    const runId = name !== undefined && lane.startsWith(`${name}/`) && lane.slice(name.length + 1);
    if (!name || !runId || found.has(runId) || calls?.has(runId) === false) continue;
    const named = { name, lane, runId, invocationId: runId };
    const open = operations.get(lane)?.meta;
    const result = await session.getValue(addresses.result(runId), context);
    const standing = standingOf(lane, runId);
    if (result) {
      const { kind: status, startedAt, endedAt, tipId } = result;
      const task = (await readTask(session, tipId, context))?.task ?? "";
      found.set(runId, { ...named, task, status, startedAt, endedAt, ...spendIn(result) });
    } else if (open?.parent && standing) {
      const task = (await readTask(session, open.promptEntryIds?.[0] ?? null, context))?.task ?? "";
      const above = operations.get(open.parent.lane)?.meta.id;
      const parent = above === undefined ? undefined : { lane: open.parent.lane, runId: above };
      found.set(runId, { ...named, task, parent, startedAt: open.startedAt, ...standing });
    } else {
      const tipId = (await session.getValue(laneHead(lane), context))?.tipId ?? null;
      const first = await readTask(session, tipId, context);
      if (first) found.set(runId, { ...named, ...first, status: "unknown", tokens: 0, costUsd: 0 });
    }
  }
  return { subagents: [...found.values()].sort((a, b) => a.startedAt - b.startedAt), linkedIds };
}

/** A run that began after the open ones were read. */
const JUST_BEGUN = { status: "resumable", tokens: 0, costUsd: 0 } as const;

/** The first entry of a branch, in a line. */
async function readTask(session: Session, from: string | null, context: Context) {
  const walk = from === null ? [] : session.walkBranch({ from, order: "oldestFirst", limit: 1 }, context);
  for await (const entry of walk) return { task: detached(previewOf(entry)), startedAt: entry.timestamp };
  return undefined;
}
