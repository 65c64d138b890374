import {
  type ClassifiedOperation,
  type Context,
  type Entry,
  InvalidInput,
  LaneNotFound,
  laneHead,
  MAIN_LANE,
  readOperation,
  readResult,
  type Session,
  type UsageRow,
} from "keelson";
import { addresses, type StoredResult } from "keelson/core";
import { NotFound } from "../errors.ts";
import type { RunPage, RunSummary, Timeline } from "../protocol.ts";
import { openSpans, settledSpans } from "./spans.ts";
import { previewOf } from "./tree.ts";

const PAGE_SIZE = 256;

/** A lane's operations, newest first. */
export async function listRuns(
  session: Session,
  { lane, cursor, limit }: { readonly lane: string; readonly cursor?: string; readonly limit: number },
  context: Context,
): Promise<RunPage> {
  if (lane !== MAIN_LANE && !(await session.getValue(laneHead(lane), context))) {
    throw new LaneNotFound(session.id, lane);
  }
  const open = await readOperation(session, lane, {}, context);
  const ended = (await session.scanValues(addresses.result(""), context))
    .filter(({ value }) => value.lane === lane)
    .sort((a, b) => b.seq - a.seq);
  const all = [...(open ? [openSummary(open, lane)] : []), ...ended.map(({ value }) => endedSummary(value))];
  const start = all.findIndex(({ runId }) => runId === cursor) + 1;
  if (cursor !== undefined && start === 0) {
    throw new InvalidInput("The cursor names no run of this lane. Pass the cursor of the page before.");
  }
  const runs = all.slice(start, start + limit);
  return { runs, cursor: start + limit < all.length ? runs.at(-1)?.runId : undefined };
}

/** What an operation did and when, worked out from its entries and the ledger. */
export async function readTimeline(session: Session, runId: string, context: Context): Promise<Timeline> {
  const { summary, fromTipId, tipId, open } = await findRun(session, runId, context);
  const entries = await entriesOfRun(session, tipId, fromTipId, summary.startedAt, context);
  const before = fromTipId === null ? undefined : await session.getEntry(fromTipId, context);
  const rows = await rowsWithin(session, before?.seq ?? 0, summary.endedAt, context);
  const spans = [
    ...settledSpans(summary, entries, rows),
    ...(open ? openSpans(open, entries.at(-1)?.timestamp ?? summary.startedAt) : []),
  ];
  const prompt = entries.find((entry) => entry.type === "message" && entry.message.role === "user");
  return {
    ...summary,
    prompt: prompt ? previewOf(prompt) : "",
    spans: spans.sort((a, b) => a.startedAt - b.startedAt),
  };
}

async function findRun(session: Session, runId: string, context: Context) {
  const result = await readResult(session, runId, context);
  if (result) return { summary: endedSummary(result), fromTipId: result.fromTipId, tipId: result.tipId };
  for (const { key: lane, value: head } of await session.scanValues(laneHead(""), context)) {
    const open = head.operationId === runId && (await readOperation(session, lane, {}, context));
    if (open)
      return { summary: openSummary(open, lane), fromTipId: open.meta.fromTipId, tipId: head.tipId, open };
  }
  throw new NotFound(`This session has no run ${JSON.stringify(runId)}. Take an id from its list of runs.`);
}

function endedSummary({
  runId,
  operation,
  lane,
  kind,
  startedAt,
  endedAt,
  usage,
  error,
}: StoredResult): RunSummary {
  return { runId, operation, lane, kind, startedAt, endedAt, usage, error };
}

function openSummary({ meta, state }: ClassifiedOperation, lane: string): RunSummary {
  const { id: runId, kind: operation, startedAt } = meta;
  return { runId, operation, lane, kind: "open", startedAt, usage: state.tally.usage };
}

/** An operation that moved the tip never leads back to `fromTipId`, so its start time bounds the walk too. */
async function entriesOfRun(
  session: Session,
  tipId: string | null,
  fromTipId: string | null,
  startedAt: number,
  context: Context,
): Promise<Entry[]> {
  const entries: Entry[] = [];
  for (let from = tipId; from !== null; from = entries.at(-1)?.parentId ?? null) {
    for (const entry of await session.scanBranch({ from, limit: PAGE_SIZE }, context)) {
      if (entry.id === fromTipId || entry.timestamp < startedAt) return entries.reverse();
      entries.push(entry);
    }
  }
  return entries.reverse();
}

async function rowsWithin(session: Session, afterSeq: number, endedAt: number | undefined, context: Context) {
  const rows: UsageRow[] = [];
  for (let cursor = afterSeq; ; ) {
    const page = await session.readUsage({ cursor, limit: PAGE_SIZE }, context);
    rows.push(...page);
    const last = page[PAGE_SIZE - 1];
    if (!last || (endedAt !== undefined && last.timestamp > endedAt)) return rows;
    cursor = last.seq;
  }
}
