import { type Context, laneHead, type Session } from "@keelson/session";
import { readOperations } from "../restore.ts";
import { addresses } from "../state/addresses.ts";
import type { ClassifiedOperation } from "../state/family.ts";
import { callSpans } from "./call-spans.ts";
import { downtimesOf } from "./downtime.ts";
import { withImpliedMarks } from "./format-1-marks.ts";
import { whileWanted } from "./pages.ts";
import { requestSpans } from "./request-spans.ts";
import {
  bySeq,
  type Charge,
  makerOfCalls,
  type PlacedMark,
  type PlacedSpan,
  type RunHistory,
  type RunRecord,
  type Step,
  toStep,
  unplacedCalls,
} from "./run-record.ts";
import { endedSummary, openSummary, type RunSummary } from "./runs.ts";
import type { Span } from "./span.ts";
import { findSubagents } from "./subagents.ts";

/** A run, step by step. */
export interface Timeline extends RunSummary {
  readonly prompt: string;
  /** In the order in which they began. */
  readonly spans: readonly Span[];
}

/** Clocks can disagree, so one row that is stamped after a run's end does not prove that the rest are. */
const MAX_LATE_ROWS = 256;

/** What an operation did and when, worked out from its entries, its marks and the ledger, if the session has it. */
export async function readTimeline(
  session: Session,
  { runId, now }: { readonly runId: string; readonly now: number },
  context: Context,
): Promise<Timeline | undefined> {
  const operations = await readOperations(session, context);
  const run = await readRun(session, runId, operations, context);
  if (!run) return undefined;
  const { summary, fromTipId, steps, calls } = run;
  const before = fromTipId === null ? undefined : await session.getEntry(fromTipId, context);
  const rows = await rowsWithin(session, before?.seq ?? 0, summary.endedAt, context);
  const callIds = new Set(calls.map(({ invocationId }) => invocationId));
  const { subagents, linkedIds } = await findSubagents(session, { operations, now, calls: callIds }, context);
  const formerChildren: RunHistory[] = [];
  for (const { runId: childId } of subagents) {
    if (linkedIds.has(childId)) continue;
    const child = await readRun(session, childId, operations, context);
    if (child) formerChildren.push(child);
  }
  const stored = { ...run, rows, subagents };
  return {
    ...summary,
    prompt: steps.find((step) => step.kind === "prompt")?.preview ?? "",
    spans: spansOf({ ...stored, marks: withImpliedMarks(stored, formerChildren) }),
  };
}

function spansOf(run: RunRecord): Span[] {
  const downtimes = downtimesOf(run);
  const makerOf = makerOfCalls(run.steps);
  const spans: PlacedSpan[] = [
    ...requestSpans(run, downtimes),
    ...callSpans(run, downtimes).map((span) => ({
      ...span,
      seq: (makerOf(span.invocationId)?.seq ?? 0) + 0.5,
    })),
    ...downtimes.map((span) => ({ ...span, seq: Number.MAX_SAFE_INTEGER })),
  ];
  // Steps that share a commit share its time. Of one response's calls, what lasts comes after what ended at once.
  const lasts = ({ startedAt, endedAt }: Span) => Number(endedAt !== startedAt);
  return spans
    .sort((a, b) => a.startedAt - b.startedAt || bySeq(a, b) || lasts(a) - lasts(b))
    .map(({ seq: _, ...span }) => span);
}

async function readRun(
  session: Session,
  runId: string,
  operations: ReadonlyMap<string, ClassifiedOperation>,
  context: Context,
) {
  const found = await findRun(session, runId, operations, context);
  if (!found) return undefined;
  const { summary, fromTipId, tipId, open } = found;
  const { startedAt, endedAt } = summary;
  const steps = await stepsOfRun(session, tipId, fromTipId, startedAt, context);
  const placed = steps.flatMap((step) => (step.kind === "result" ? step.call : []));
  const calls = [...placed, ...(open ? unplacedCalls(open) : [])];
  const marks = await marksOfRun(session, runId, context);
  return { summary, fromTipId, runId, startedAt, endedAt, open, steps, calls, marks };
}

async function findRun(
  session: Session,
  runId: string,
  operations: ReadonlyMap<string, ClassifiedOperation>,
  context: Context,
) {
  const result = await session.getValue(addresses.result(runId), context);
  if (result) return { summary: endedSummary(result), fromTipId: result.fromTipId, tipId: result.tipId };
  for (const [lane, open] of operations) {
    if (open.meta.id !== runId) continue;
    const tipId = (await session.getValue(laneHead(lane), context))?.tipId ?? null;
    return { summary: openSummary(open, lane), fromTipId: open.meta.fromTipId, tipId, open };
  }
  return undefined;
}

async function marksOfRun(session: Session, runId: string, context: Context): Promise<PlacedMark[]> {
  const marks: PlacedMark[] = [];
  for await (const { seq, value } of whileWanted(session.walkValues(addresses.mark(runId), context), context))
    marks.push({ ...value, seq });
  return marks.sort(bySeq);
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
