// The spans of a run's tool calls. A call has one for each time that its tool was entered, and one for each wait.
import { spendIn } from "../state/marks.ts";
import { earliest } from "../waits.ts";
import { type Downtime, downtimesWithin, lastSignOf } from "./downtime.ts";
import type { Call, Charge, PlacedMark, RunRecord } from "./run-record.ts";
import type { Span } from "./span.ts";
import type { Subagent } from "./subagents.ts";

type CallMark = Extract<PlacedMark, { invocationId: string }>;

/** Tools and subagents, with all that their calls waited for. */
export function callSpans(run: RunRecord, downtimes: readonly Downtime[]): Span[] {
  const marks = grouped(
    run.marks.filter((mark) => "invocationId" in mark),
    ({ invocationId }) => invocationId,
  );
  const rows = grouped(run.rows, ({ entryId }) => entryId);
  const subagents = grouped(run.subagents, ({ invocationId }) => invocationId);
  const spans = run.calls.flatMap((call) => {
    const { invocationId } = call;
    const own = marks.get(invocationId) ?? [];
    marks.delete(invocationId);
    return spansOfCall(call, own, downtimes, rows.get(invocationId) ?? [], subagents.get(invocationId));
  });
  // A call that asks again takes a new id, so its first question belongs to no result.
  return [...[...marks.values()].flatMap(waitSpans), ...spans];
}

function spansOfCall(
  call: Call,
  marks: readonly CallMark[],
  downtimes: readonly Downtime[],
  rows: readonly Charge[],
  subagents: readonly Subagent[] | undefined,
): Span[] {
  const { invocationId, name, startedAt, endedAt, approval, error, unknownOutcome } = call;
  const spans = waitSpans(marks);
  const amend = (index: number, changes: Partial<Span>) => {
    if (spans[index]) spans[index] = { ...spans[index], ...changes };
  };
  const lastOf = (kind: Span["kind"]) => spans.findLastIndex((span) => span.kind === kind);
  amend(lastOf("approval"), { decision: approval?.decision, by: approval?.by });
  amend(lastOf("external"), { by: call.by });

  let first = spans.length - 1;
  if (startedAt !== undefined && !call.isExternal) {
    first++;
    for (const span of workSpans({ ...call, startedAt }, marks, downtimes))
      spans.push({ ...span, kind: subagents ? "subagent" : "tool", name, invocationId });
  } else if (spans.length === 0 && endedAt !== undefined) {
    // It was refused before it started.
    spans.push({ kind: "tool", name, invocationId, startedAt: endedAt, endedAt });
  }
  amend(spans.length - 1, { error, unknownOutcome: unknownOutcome ?? spans.at(-1)?.unknownOutcome });
  amend(first, { subagents, ...spendOfCall(rows, subagents) });

  // The call only started a subagent in the background, which can outlast the whole run.
  const [child] = subagents ?? [];
  if (child?.background) amend(first, { endedAt: child.endedAt });
  return spans;
}

type Work = Pick<Span, "startedAt" | "endedAt" | "again" | "untimed" | "recovered" | "unknownOutcome">;

/** The times that a call's tool was at work. */
function workSpans(
  call: Call & { readonly startedAt: number },
  marks: readonly CallMark[],
  downtimes: readonly Downtime[],
): Work[] {
  const ended: Work[] = [];
  let work: Work | undefined = { startedAt: call.startedAt };
  for (const mark of marks) {
    if (mark.kind === "entry") {
      const endedAt = work && lastSignOf(downtimes, work.startedAt, mark.at);
      if (work) ended.push({ ...work, endedAt, recovered: mark.replay });
      work = { startedAt: mark.at, again: mark.replay ? "replay" : "wake", untimed: mark.untimed };
    } else if (work && mark.waits.some(({ kind }) => kind !== "approval")) {
      ended.push({ ...work, endedAt: mark.at });
      work = undefined;
    }
  }
  if (!work) return ended;
  const { startedAt } = work;
  const { endedAt } = call;
  // Its text may have been erased, so the downtime says whether it was cut off, unless no time has passed.
  const isCutOff =
    call.recovered &&
    (call.unknownOutcome ||
      downtimesWithin(downtimes, startedAt, endedAt).some((down) => down.endedAt > startedAt));
  if (!isCutOff || endedAt === undefined) return [...ended, { ...work, endedAt }];
  const lastSign = lastSignOf(downtimes, startedAt, endedAt);
  return [...ended, { ...work, endedAt: lastSign, recovered: true, unknownOutcome: true }];
}

/** Each mark of a call's waits ends those of the mark before, unless time has ended them. */
function waitSpans(marks: readonly CallMark[]): Span[] {
  const changes = marks.filter((mark) => mark.kind === "waits");
  return changes.flatMap(({ invocationId, at: startedAt, waits }, index) => {
    const next = changes[index + 1];
    const first = next && earliest([next.at, ...waits.map(({ until }) => until)]);
    const endedAt = first === undefined ? undefined : Math.max(startedAt, first);
    return waits.map((wait) => ({ ...wait, invocationId, startedAt, endedAt }));
  });
}

function spendOfCall(rows: readonly Charge[], subagents: readonly Subagent[] = []) {
  if (rows.length + subagents.length === 0) return {};
  const parts = [...rows.map(spendIn), ...subagents];
  const sum = (figure: keyof ReturnType<typeof spendIn>) =>
    parts.reduce((total, part) => total + (part[figure] ?? 0), 0);
  return {
    tokens: sum("tokens"),
    costUsd: sum("costUsd"),
    unpricedTokens: sum("unpricedTokens") || undefined,
  };
}

/** `Map.groupBy`, which Node 20 lacks. */
function grouped<Item, Key>(items: Iterable<Item>, keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) if (!groups.get(keyOf(item))?.push(item)) groups.set(keyOf(item), [item]);
  return groups;
}
