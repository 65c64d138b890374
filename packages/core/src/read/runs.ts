import {
  type Context,
  type Entry,
  InvalidInput,
  laneHead,
  type Session,
  type UsageRow,
} from "@keelson/session";
import { readOperation, readOperations, readResult } from "../restore.ts";
import { addresses, type StoredResult } from "../state/addresses.ts";
import type { Operation } from "../state/operation.ts";
import type { OperationResult } from "../state/outcome.ts";
import { openSpans, type Span, settledSpans } from "./spans.ts";
import { previewOf } from "./tree.ts";

/** An operation, ended or open. */
export interface RunSummary
  extends Pick<OperationResult, "runId" | "operation" | "lane" | "startedAt" | "usage" | "error"> {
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

const PAGE_SIZE = 256;

/** A lane's operations, newest first. */
export async function listRuns(
  session: Session,
  { lane, cursor, limit }: { readonly lane: string; readonly cursor?: string; readonly limit: number },
  context: Context,
): Promise<RunPage> {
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

/** What an operation did and when, worked out from its entries and the ledger, if the session has it. */
export async function readTimeline(
  session: Session,
  runId: string,
  context: Context,
): Promise<Timeline | undefined> {
  const run = await findRun(session, runId, context);
  if (!run) return undefined;
  const { summary, fromTipId, tipId, open } = run;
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
  kind,
  startedAt,
  endedAt,
  usage,
  error,
}: StoredResult): RunSummary {
  return { runId, operation, lane, kind, startedAt, endedAt, usage, error };
}

function openSummary({ meta, state }: Operation, lane: string): RunSummary {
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
  for await (const page of usagePages(session, afterSeq, context)) {
    rows.push(...page);
    if (endedAt !== undefined && page.some(({ timestamp }) => timestamp > endedAt)) break;
  }
  return rows;
}

/** What a session has used, on all its lanes and branches. */
export async function readTotalUsage(session: Session, context: Context) {
  const total = { totalTokens: 0, costUsd: 0 };
  for await (const page of usagePages(session, 0, context)) {
    for (const { usage } of page) {
      total.totalTokens += usage.totalTokens;
      total.costUsd += usage.cost.total;
    }
  }
  return total;
}

async function* usagePages(session: Session, afterSeq: number, context: Context) {
  for (let cursor: number | undefined = afterSeq; cursor !== undefined; ) {
    const page: UsageRow[] = await session.readUsage({ cursor, limit: PAGE_SIZE }, context);
    yield page;
    cursor = page[PAGE_SIZE - 1]?.seq;
  }
}
