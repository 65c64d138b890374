import {
  type Context,
  fitPage,
  InvalidInput,
  jsonSize,
  type PageBounds,
  type Session,
  unpricedIn,
} from "@keelson/session";
import { HarnessFault } from "../fault.ts";
import { restoreLane } from "../restore.ts";
import { addresses, type StoredResult } from "../state/addresses.ts";
import type { Operation } from "../state/operation.ts";
import type { OperationResult } from "../state/outcome.ts";
import { PAGE_BYTES, whileWanted } from "./pages.ts";

/**
 * Each result names the one before it, and following that link takes a read of its own. That costs about as much as
 * scanning the results of a session of this many writes.
 */
const WRITES_PER_LINK = 200;

/** An operation, ended or open. */
export interface RunSummary
  extends Pick<OperationResult, "runId" | "operation" | "lane" | "actor" | "startedAt" | "usage" | "error"> {
  readonly kind: OperationResult["kind"] | "open";
  readonly endedAt?: number;
  /** The tokens that the cost in `usage` leaves out, since they have no price. */
  readonly unpricedTokens?: number;
}

/** A page of a lane's operations, newest first. `cursor` asks for the next one. */
export interface RunPage {
  readonly runs: readonly RunSummary[];
  readonly cursor?: string;
}

/** A lane's operations, newest first. Long error messages make a page shorter than `limit`. */
export async function listRuns(
  session: Session,
  { lane, cursor, limit }: { readonly lane: string; readonly cursor?: string; readonly limit: number },
  context: Context,
): Promise<RunPage> {
  const state = await restoreLane(session, lane, context, true);
  const open = state?.operation;
  const after =
    cursor === undefined || cursor === open?.meta.id
      ? undefined
      : await readCursor(session, lane, cursor, context);
  const runs = open && cursor === undefined ? [openSummary(open, lane)] : [];
  const room = { limit: limit - runs.length, maxBytes: PAGE_BYTES };
  let last = after;
  let nextId = after ? after.previousId : state && (state.lastResult?.runId ?? null);
  const hasRoom = () => room.limit > 0 && room.maxBytes > 0;
  const isLong = session.lastSeq > limit * WRITES_PER_LINK;
  while (isLong && typeof nextId === "string" && hasRoom()) {
    context.abortSignal?.throwIfAborted();
    last = await session.getValue(addresses.result(nextId), context);
    if (!last) throw HarnessFault.corrupt(lane, addresses.result(nextId));
    runs.push(endedSummary(last));
    room.limit--;
    room.maxBytes -= jsonSize(runs.at(-1));
    nextId = last.previousId;
  }
  let hasMore = nextId !== null;
  if (hasMore && (hasRoom() || nextId === undefined)) {
    const earlier = await scanEarlier(session, lane, last, room, context);
    runs.push(...earlier.runs);
    hasMore = earlier.hasMore;
  }
  return { runs, cursor: hasMore ? runs.at(-1)?.runId : undefined };
}

async function readCursor(session: Session, lane: string, runId: string, context: Context) {
  const result = await session.getValue(addresses.result(runId), context);
  if (result?.lane === lane) return result;
  throw new InvalidInput("The cursor names no run of this lane. Pass the cursor of the page before.");
}

/** Reads all results, as those of format 1 need. Only those that could still be on the page are kept. */
async function scanEarlier(
  session: Session,
  lane: string,
  before: StoredResult | undefined,
  room: Required<PageBounds>,
  context: Context,
) {
  const beforeSeq = before ? await seqOfResult(session, before.runId, context) : Number.POSITIVE_INFINITY;
  let kept: { seq: number; run: RunSummary }[] = [];
  const newest = () => {
    kept.sort((a, b) => b.seq - a.seq);
    return room.maxBytes > 0 ? fitPage(kept, room, jsonSize) : [];
  };
  let count = 0;
  let addedBytes = 0;
  for await (const { seq, value } of whileWanted(
    session.walkValues(addresses.result(""), context),
    context,
  )) {
    if (value.lane !== lane || seq >= beforeSeq) continue;
    const ended = { seq, run: endedSummary(value) };
    count++;
    kept.push(ended);
    addedBytes += jsonSize(ended);
    if (addedBytes >= PAGE_BYTES) [kept, addedBytes] = [newest(), 0];
  }
  const runs = newest().map(({ run }) => run);
  return { runs, hasMore: runs.length < count };
}

async function seqOfResult(session: Session, runId: string, context: Context): Promise<number> {
  for await (const { seq, key } of session.walkValues(addresses.result(runId), context))
    if (key === runId) return seq;
  return 0;
}

/** An operation that has ended, at a glance. */
export function endedSummary(result: StoredResult): RunSummary {
  const { runId, operation, lane, actor, kind, startedAt, endedAt, error } = result;
  return { runId, operation, lane, actor, kind, startedAt, endedAt, ...spentBy(result), error };
}

/** An open operation at a glance. */
export function openSummary({ meta, state }: Operation, lane: string): RunSummary {
  const { id: runId, kind: operation, actor, startedAt } = meta;
  return { runId, operation, lane, actor, kind: "open", startedAt, ...spentBy(state.tally) };
}

function spentBy(spent: Pick<StoredResult, "usage" | "unpricedTokens">) {
  return { usage: spent.usage, unpricedTokens: unpricedIn(spent) || undefined };
}

/** What a session has used, on all its lanes and branches. */
export async function readTotalUsage(session: Session, context: Context) {
  const total = { totalTokens: 0, costUsd: 0 };
  for await (const { usage } of session.walkUsage({}, context)) {
    total.totalTokens += usage.totalTokens;
    total.costUsd += usage.cost.total;
  }
  return total;
}
