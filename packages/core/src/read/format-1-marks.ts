// Format 1 stored no marks. Its entries imply the commonest of them, so its runs are read as any other is.
import { type Mark, type Pickup, spendOf } from "../state/marks.ts";
import type { Call } from "./run-record.ts";
import { bySeq, type PlacedMark, type RunRecord } from "./run-record.ts";

/** A run's marks, with those added that format 1 left out. A run can have begun in one format and ended in the other. */
export function withImpliedMarks(run: RunRecord): PlacedMark[] {
  const implied = [...retries(run), ...summaries(run), ...approvals(run), ...recoveries(run)];
  return [...implied, ...run.marks].sort(bySeq);
}

/** A failed response that another follows, or that the run is still waiting after. */
function retries({ steps, marks, open }: RunRecord): PlacedMark[] {
  const firstMarkSeq = marks[0]?.seq ?? Number.POSITIVE_INFINITY;
  const isWaiting = open !== undefined && "notBefore" in open.state;
  return steps.flatMap((step, index) => {
    const next = steps[index + 1];
    const isRetried = next ? next.kind === "response" && next.seq < firstMarkSeq : isWaiting && !marks[0];
    if (step.kind !== "response" || !step.isFailed || step.span.recovered || !isRetried) return [];
    return { kind: "retry", name: "", at: step.at, seq: step.seq };
  });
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
function approvals({ startedAt, steps, calls, marks }: RunRecord): PlacedMark[] {
  const asked = new Set(
    marks.flatMap((mark) => (mark.kind === "waits" && asks(mark) ? mark.invocationId : [])),
  );
  const madeAt = new Map<Call, number>();
  let respondedAt = startedAt;
  for (const step of steps) {
    if (step.kind === "response") respondedAt = step.at;
    if (step.kind === "result") madeAt.set(step.call, respondedAt);
  }
  return calls.flatMap((call) => {
    const { invocationId, name, approval, isAwaitingApproval } = call;
    if (asked.has(invocationId) || !(approval || isAwaitingApproval)) return [];
    const mark = { kind: "waits", invocationId, seq: 0 } as const;
    const question = {
      ...mark,
      at: madeAt.get(call) ?? respondedAt,
      waits: [{ kind: "approval", name }],
    } as const;
    return approval ? [question, { ...mark, at: approval.decidedAt, waits: [] }] : question;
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
    if (step.kind === "result" && !step.call.unknownOutcome)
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
