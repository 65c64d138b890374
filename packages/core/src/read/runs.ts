import { type Context, fitPage, InvalidInput, jsonSize, laneHead, type Session } from "@keelson/session";
import { readOperations, readResult, restoreLane } from "../restore.ts";
import { addresses, type StoredResult } from "../state/addresses.ts";
import type { Operation } from "../state/operation.ts";
import type { OperationResult } from "../state/outcome.ts";
import { PAGE_BYTES, whileWanted } from "./pages.ts";
import { type Charge, openSpans, type Span, type Step, settledSpans, toStep } from "./spans.ts";

/** An operation, ended or open. */
export interface RunSummary
  extends Pick<OperationResult, "runId" | "operation" | "lane" | "actor" | "startedAt" | "usage" | "error"> {
  readonly kind: OperationResult["kind"] | "open";
  readonly endedAt?: number;
}

/** A page of a lane's operations, newest first. `cursor` asks for the next one. */
export interface RunPage {
  readonly runs: readonly RunSummary[];
  readonly cursor?: string;
}

/** A run, step by step. */
export interface Timeline extends RunSummary {
  readonly prompt: string;
  readonly spans: readonly Span[];
}

/** Clocks can disagree, so one row that is stamped after a run's end does not prove that the rest are. */
const MAX_LATE_ROWS = 256;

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

/** What an operation did and when, worked out from its entries and the ledger, if the session has it. */
export async function readTimeline(
  session: Session,
  runId: string,
  context: Context,
): Promise<Timeline | undefined> {
  const run = await findRun(session, runId, context);
  if (!run) return undefined;
  const { summary, fromTipId, tipId, open } = run;
  const steps = await stepsOfRun(session, tipId, fromTipId, summary.startedAt, context);
  const before = fromTipId === null ? undefined : await session.getEntry(fromTipId, context);
  const rows = await rowsWithin(session, before?.seq ?? 0, summary.endedAt, context);
  const spans = [
    ...settledSpans(summary, steps, rows),
    ...(open ? openSpans(open, steps.at(-1)?.timestamp ?? summary.startedAt) : []),
  ];
  return {
    ...summary,
    prompt: steps.find((step) => step.kind === "prompt")?.preview ?? "",
    spans: spans.sort((a, b) => a.startedAt - b.startedAt),
  };
}

async function findRun(session: Session, runId: string, context: Context) {
  const result = await readResult(session, runId, context);
  if (result) return { summary: endedSummary(result), fromTipId: result.fromTipId, tipId: result.tipId };
  for (const [lane, open] of await readOperations(session, context)) {
    if (open.meta.id !== runId) continue;
    const tipId = (await session.getValue(laneHead(lane), context))?.tipId ?? null;
    return { summary: openSummary(open, lane), fromTipId: open.meta.fromTipId, tipId, open };
  }
  return undefined;
}

function endedSummary({
  runId,
  operation,
  lane,
  actor,
  kind,
  startedAt,
  endedAt,
  usage,
  error,
}: StoredResult): RunSummary {
  return { runId, operation, lane, actor, kind, startedAt, endedAt, usage, error };
}

function openSummary({ meta, state }: Operation, lane: string): RunSummary {
  const { id: runId, kind: operation, actor, startedAt } = meta;
  return { runId, operation, lane, actor, kind: "open", startedAt, usage: state.tally.usage };
}

/** An operation that moved the tip never leads back to `fromTipId`, so its start time bounds the walk too. */
async function stepsOfRun(
  session: Session,
  tipId: string | null,
  fromTipId: string | null,
  startedAt: number,
  context: Context,
): Promise<Step[]> {
  const steps: Step[] = [];
  if (tipId === null) return steps;
  const walk = session.walkBranch({ from: tipId, stopAtId: fromTipId ?? undefined }, context);
  for await (const entry of whileWanted(walk, context)) {
    if (entry.id === fromTipId || entry.timestamp < startedAt) break;
    steps.push(toStep(entry));
  }
  return steps.reverse();
}

async function rowsWithin(session: Session, afterSeq: number, endedAt: number | undefined, context: Context) {
  const rows: Charge[] = [];
  let lateRows = 0;
  for await (const { details: _, ...row } of whileWanted(
    session.walkUsage({ cursor: afterSeq }, context),
    context,
  )) {
    rows.push(row);
    if (endedAt !== undefined && row.timestamp > endedAt && ++lateRows > MAX_LATE_ROWS) break;
  }
  return rows;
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
