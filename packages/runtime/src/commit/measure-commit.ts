// Metrics are read off commits that have succeeded. Each change is in exactly one commit, so no replay, takeover or
// further node counts it again. A process that dies loses what it had not exported, as with any metric.
import {
  type CommitPlan,
  type Draft,
  type LaneState,
  ownWaits,
  timersDueAt,
  type Wait,
} from "@keelson/core/internal";
import { entryIdTimestamp, type NewUsageRow, type Write } from "@keelson/session";
import { inputTokens, requestAttributes } from "../conventions.ts";
import { type Instruments, measure } from "../metrics.ts";

/** Call it before the lanes take their drafts over. */
export function measureCommit(
  writes: readonly Write[],
  planned: readonly { readonly tx: { readonly plan: CommitPlan } }[],
): void {
  measure((instruments) => {
    for (const write of writes) if (write.type === "usage") measureUsage(instruments, write.row);
    for (const { tx } of planned) {
      for (const draft of tx.plan.drafts) {
        measureRuns(instruments, draft);
        measureWaits(instruments, draft);
        measureInbox(instruments, draft);
      }
    }
  });
}

function measureUsage(
  { tokens, cost, requestTokens }: Instruments,
  { source, model, usage }: NewUsageRow,
): void {
  const request = model && requestAttributes(model.provider, model.modelId);
  const attributes = { ...request, "keelson.usage.source": source };
  cost.add(usage.cost.total, attributes);
  const { input, output, cacheRead, cacheWrite, totalTokens } = usage;
  const other = totalTokens - inputTokens(usage) - output;
  const kinds = { input, output, cache_read: cacheRead, cache_write: cacheWrite, other };
  for (const [kind, count] of Object.entries(kinds)) {
    if (count > 0) tokens.add(count, { ...attributes, "keelson.token.kind": kind });
  }
  // A request that failed reports no usage, which is not the same as using none.
  if (!request || totalTokens === 0) return;
  requestTokens.record(inputTokens(usage), { ...request, "gen_ai.token.type": "input" });
  requestTokens.record(output, { ...request, "gen_ai.token.type": "output" });
}

/** One commit may begin and end several runs of a lane, so this goes by its events. */
function measureRuns(instruments: Instruments, draft: Draft): void {
  const { name, pins } = draft.state;
  const agent = pins.profile === undefined ? {} : { "gen_ai.agent.name": pins.profile };
  for (const { type, build } of draft.plan.events) {
    const event = type === "run_start" || type === "run_end" ? build() : undefined;
    if (event?.type === "run_start" && event.lane === name) instruments.runsStarted.add(1, agent);
    if (event?.type !== "run_end" || event.lane !== name) continue;
    const { kind, error, startedAt, endedAt } = event.result;
    instruments.runDuration.record(secondsBetween(startedAt, endedAt), {
      ...agent,
      "keelson.outcome": kind,
      ...(error && { "error.type": error.code }),
    });
  }
  const [was, is] = [draft.lane.state.operation, draft.state.operation];
  const isNew = is?.meta.id !== was?.meta.id;
  if (was?.state.at === "starting" && (isNew || is?.state.at !== "starting"))
    recordDelay(instruments, "start", was.meta.startedAt, draft);
  if (isNew && is?.meta.kind === "run" && is.state.at !== "starting")
    recordDelay(instruments, "start", is.meta.startedAt, draft);
}

function measureWaits(instruments: Instruments, draft: Draft): void {
  const [was, is] = [waitsByName(draft.lane.state), waitsByName(draft.state)];
  for (const [name, { kind }] of is) {
    if (!was.has(name)) instruments.waitsStarted.add(1, { "keelson.wait.kind": kind });
  }
  for (const [name, { kind, until }] of was) {
    if (is.has(name)) continue;
    instruments.waitsEnded.add(1, { "keelson.wait.kind": kind });
    // A poll that format 1 stored has the time 0.
    if (until && until <= draft.now) recordDelay(instruments, "wake", until, draft);
  }
}

/** A wait keeps its name for as long as it lasts, even if its end is moved. */
function waitsByName({ operation }: LaneState): Map<string, Wait> {
  const nameOf = (wait: Wait) =>
    [wait.kind, "invocationId" in wait && wait.invocationId, "name" in wait && wait.name].join();
  return new Map((operation ? ownWaits(operation) : []).map((wait) => [nameOf(wait), wait]));
}

function measureInbox(instruments: Instruments, draft: Draft): void {
  const before = draft.lane.state;
  const timerAt = timersDueAt(before);
  if (timerAt !== undefined && timerAt <= draft.now && timerAt !== timersDueAt(draft.state))
    recordDelay(instruments, "wake", timerAt, draft);
  if (before.inbox === draft.state.inbox) return;
  const placed = new Set(draft.placed.map(({ id }) => id));
  for (const { kind, entryId, timer } of before.inbox) {
    // An id tells when it was made, which for a delayed message is long before it was queued.
    if ((kind === "steer" || kind === "followUp") && timer === undefined && placed.has(entryId))
      recordDelay(instruments, "inbox", entryIdTimestamp(entryId), draft);
  }
}

function recordDelay({ queueDelay }: Instruments, queue: string, since: number, { now }: Draft): void {
  queueDelay.record(secondsBetween(since, now), { "keelson.queue": queue });
}

/** The two times may come from the clocks of two machines. */
function secondsBetween(from: number, to: number): number {
  return Math.max(0, to - from) / 1000;
}
