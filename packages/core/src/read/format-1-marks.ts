// Format 1 stored no marks. Its entries imply the commonest of them, so its runs are read as any other is.
import { REDACTED } from "../redact/blank.ts";
import { type Mark, type Pickup, spendOf } from "../state/marks.ts";
import { bySeq, makerOfCalls, type PlacedMark, type RunHistory, type RunRecord } from "./run-record.ts";

type WaitsMark = Extract<PlacedMark, { kind: "waits" }>;

/**
 * A run's marks, with those added that format 1 left out. A run can have begun in one format and ended in the other.
 * @param children The runs of its subagents that began in format 1.
 */
export function withImpliedMarks(run: RunRecord, children: readonly RunHistory[]): PlacedMark[] {
  const between = [...retries(run), ...openRetry(run), ...summaries(run)];
  const inCalls = [...approvals(run), ...childWaits(run, children), ...recoveries(run)];
  return [...between, ...inCalls, ...run.marks].sort(bySeq);
}

/** A failed response that another follows. */
function retries({ steps, marks }: RunRecord): PlacedMark[] {
  const firstMarkSeq = marks[0]?.seq ?? Number.POSITIVE_INFINITY;
  return steps.flatMap((step, index) => {
    const next = steps[index + 1];
    const isRetried = next?.kind === "response" && next.seq < firstMarkSeq;
    if (step.kind !== "response" || !step.isFailed || step.span.recovered || !isRetried) return [];
    return { kind: "retry", name: "", at: step.at, seq: step.seq };
  });
}

/** A wait that is still going on counts from the last request, which has a row even if it has no entry. */
function openRetry({ runId, startedAt, marks, rows, open }: RunRecord): PlacedMark[] {
  if (!open || !("notBefore" in open.state) || marks.length > 0) return [];
  const at = rows.findLast((row) => row.runId === runId)?.timestamp ?? startedAt;
  return [{ kind: "retry", name: "", at, seq: Number.MAX_SAFE_INTEGER }];
}

/** The row of a summary named no model, and it counts from the run's last write before it. */
function summaries({ runId, startedAt, steps, rows }: RunRecord): PlacedMark[] {
  let summarisedAt = startedAt;
  return rows.flatMap(({ source, model, seq, timestamp: at, usage, runId: payer }) => {
    if (source !== "summary" || model || payer !== runId) return [];
    const since = Math.max(summarisedAt, steps.findLast((step) => step.seq < seq)?.at ?? 0);
    summarisedAt = at;
    return { kind: "summary", startedAt: since, at, seq, ...spendOf(usage) };
  });
}

/** A question counts from the response that made its call. */
function approvals({ startedAt, steps, calls, marks }: RunHistory): WaitsMark[] {
  const asked = new Set(
    marks.flatMap((mark) => (mark.kind === "waits" && asks(mark) ? mark.invocationId : [])),
  );
  const makerOf = makerOfCalls(steps);
  return calls.flatMap(({ invocationId, name, approval, isAwaitingApproval }) => {
    if (asked.has(invocationId) || !(approval || isAwaitingApproval)) return [];
    const mark = { kind: "waits", invocationId, seq: 0 } as const;
    const question = {
      ...mark,
      at: makerOf(invocationId)?.at ?? startedAt,
      waits: [{ kind: "approval", name }],
    } as const;
    return approval ? [question, { ...mark, at: approval.decidedAt, waits: [] }] : question;
  });
}

/** A call waited for as long as its subagent had a question open. The subagent's run has the call's id. */
function childWaits({ calls, marks }: RunRecord, children: readonly RunHistory[]): PlacedMark[] {
  const names = new Map(calls.map(({ invocationId, name }) => [invocationId, name]));
  const entered = new Set(marks.flatMap((mark) => (mark.kind === "entry" ? mark.invocationId : [])));
  return children.flatMap((child) => {
    const { runId: invocationId } = child;
    const changes = approvals(child).sort((a, b) => a.at - b.at);
    const waits = [{ kind: "child", name: names.get(invocationId) ?? "" }] as const;
    let open = 0;
    return changes.flatMap((change, index): PlacedMark[] => {
      const place = { invocationId, at: change.at, seq: 0 };
      if (asks(change)) return open++ === 0 ? [{ kind: "waits", ...place, waits }] : [];
      if (--open > 0) return [];
      const end = { kind: "waits", ...place, waits: [] } as const;
      // Only the last can have lasted into format 2, which then has its own mark of the tool's next entry.
      return index === changes.length - 1 && entered.has(invocationId)
        ? [end]
        : [end, { kind: "entry", ...place }];
    });
  });
}

function asks({ waits }: Extract<Mark, { kind: "waits" }>): boolean {
  return waits.some(({ kind }) => kind === "approval");
}

/** The downtime lies within each request or call that it cut off. How long a replay then took is not known. */
function recoveries({ steps, marks }: RunRecord): PlacedMark[] {
  // What is recovered after the first mark has its own pickup, which comes last in the same commit.
  const markedAt = marks[0]?.at ?? Number.POSITIVE_INFINITY;
  const pickups: (Pickup & { readonly seq: number })[] = [];
  const replays: PlacedMark[] = [];
  for (const step of steps) {
    const work = step.kind === "response" ? step.span : step.kind === "result" ? step.call : undefined;
    const { recovered, startedAt: since, endedAt: at, error } = work ?? {};
    if (!recovered || since === undefined || at === undefined || at >= markedAt) continue;
    if (error?.includes("it was stopped while it was waiting")) continue;
    const { seq } = step;
    const pickup = { kind: "pickup", lost: true, afterSeq: 0, since, at, seq } as const;
    const last = pickups.at(-1);
    if (!last || since >= last.at) pickups.push(pickup);
    else pickups.splice(-1, 1, { ...last, since: Math.max(since, last.since), at: Math.min(at, last.at) });
    // Only its text tells a replay from an unknown outcome, so an error that was erased counts as the worse.
    if (step.kind === "result" && !step.call.unknownOutcome && error !== REDACTED)
      replays.push({
        kind: "entry",
        invocationId: step.call.invocationId,
        replay: true,
        untimed: true,
        at,
        seq,
      });
  }
  return [...pickups, ...replays];
}
