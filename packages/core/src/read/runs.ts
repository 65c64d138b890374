import { type Context, fitPage, InvalidInput, jsonSize, type Session, unpricedIn } from "@keelson/session";
import { restoreLane } from "../restore.ts";
import { addresses, type StoredResult } from "../state/addresses.ts";
import type { Operation } from "../state/operation.ts";
import type { OperationResult } from "../state/outcome.ts";
import { PAGE_BYTES, whileWanted } from "./pages.ts";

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
  const open = (await restoreLane(session, lane, context, true))?.operation;
  let beforeSeq = Number.POSITIVE_INFINITY;
  if (cursor !== undefined && cursor !== open?.meta.id)
    beforeSeq = await seqOfRun(session, lane, cursor, context);

  // Results are stored by id, so all are read. Only those that could still be on the page are kept.
  let kept = open && cursor === undefined ? [{ seq: beforeSeq, run: openSummary(open, lane) }] : [];
  const newest = () =>
    fitPage(
      kept.sort((a, b) => b.seq - a.seq),
      { limit, maxBytes: PAGE_BYTES },
      jsonSize,
    );
  let count = kept.length;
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
  return { runs, cursor: runs.length < count ? runs.at(-1)?.runId : undefined };
}

async function seqOfRun(session: Session, lane: string, runId: string, context: Context): Promise<number> {
  for await (const { seq, key, value } of session.walkValues(addresses.result(runId), context)) {
    if (key === runId && value.lane === lane) return seq;
  }
  throw new InvalidInput("The cursor names no run of this lane. Pass the cursor of the page before.");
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
