// The spans of a run's requests, and of the waits between them. These follow one another, and never overlap.
import { modelName } from "../models.ts";
import { MIN_DOWNTIME_MS, requestStart } from "../transitions/marks.ts";
import { ownWaits } from "../waits.ts";
import { type Downtime, downtimesWithin, lastSignOf } from "./downtime.ts";
import { bySeq, type PlacedSpan, type RunRecord } from "./run-record.ts";
import type { Span } from "./span.ts";

/** Requests, summaries and probes, with the waits for retries, quotas and deferred responses. */
export function requestSpans(run: RunRecord, downtimes: readonly Downtime[]): PlacedSpan[] {
  const spans: PlacedSpan[] = [];
  let wait: PlacedSpan | undefined;
  let inPlaceOf: string | undefined;
  const nextWait = (endedAt: number | undefined, next?: PlacedSpan) => {
    if (wait) spans.push(...withoutDowntime({ ...wait, endedAt }, downtimes));
    wait = next;
  };
  // Only the ledger knows a model that is free from one that has no price.
  const free = new Set(
    run.rows.flatMap(({ model, unpricedTokens }) => (model && unpricedTokens === 0 ? modelName(model) : [])),
  );
  const request = (span: PlacedSpan) => {
    const { startedAt, endedAt, recovered, provider = "", name: modelId, tokens, costUsd } = span;
    const isUnpriced = tokens && !costUsd && !free.has(modelName({ provider, modelId }));
    nextWait(startedAt);
    const lastSign = recovered && endedAt !== undefined ? lastSignOf(downtimes, startedAt, endedAt) : endedAt;
    spans.push({ ...span, endedAt: lastSign, inPlaceOf, ...(isUnpriced && { unpricedTokens: tokens }) });
    inPlaceOf = undefined;
  };

  for (const event of [...run.steps, ...run.marks].sort(bySeq)) {
    const { at, seq } = event;
    switch (event.kind) {
      case "response":
        request({ ...event.span, seq });
        if (event.isDeferred) wait = { kind: "deferred", name: event.span.name, startedAt: at, seq };
        break;
      case "request":
      case "probe":
      case "summary": {
        const { model: name = "", at: endedAt, ...rest } = event;
        request({ ...rest, name, endedAt });
        break;
      }
      case "retry":
      case "quota": {
        const { kind, name, until } = event;
        // No request was sent in between, so the same wait goes on.
        if (wait?.kind === kind && wait.name === name) wait = { ...wait, until };
        else nextWait(at, { kind, name, startedAt: at, until, seq });
        break;
      }
      case "fallback":
        inPlaceOf = event.name;
    }
  }

  const inFlight = requestInFlight(run);
  if (inFlight) request({ ...inFlight, seq: Number.MAX_SAFE_INTEGER });
  // A wait that was renewed has no second mark, and a deferred response's next poll has none at all.
  if (wait && run.open) wait = { ...wait, until: ownWaits(run.open)[0]?.until };
  nextWait(run.endedAt);
  return spans;
}

/** A poll is part of the wait for its deferred response. */
function requestInFlight({ open, steps, startedAt }: RunRecord): Span | undefined {
  if (open?.state.at !== "assistant.effect_pending" && open?.state.at !== "summary.effect_pending")
    return undefined;
  const { state } = open;
  const model = "request" in state ? state.request.model : undefined;
  return {
    kind: state.turn.recovery?.asked === "probe" ? "probe" : model ? "request" : "summary",
    name: model?.modelId ?? "",
    provider: model?.provider,
    startedAt: requestStart(open) ?? steps.at(-1)?.at ?? startedAt,
  };
}

/** The parts of a wait in which the run could not have moved. The moment between a pickup and its request is none. */
function withoutDowntime(wait: PlacedSpan, downtimes: readonly Downtime[]): PlacedSpan[] {
  const parts: PlacedSpan[] = [];
  let { startedAt } = wait;
  for (const downtime of downtimesWithin(downtimes, startedAt, wait.endedAt)) {
    if (downtime.startedAt < startedAt) continue;
    parts.push({ ...wait, startedAt, endedAt: downtime.startedAt });
    startedAt = downtime.endedAt;
  }
  const { endedAt = Number.POSITIVE_INFINITY } = wait;
  if (parts.length === 0 || endedAt - startedAt >= MIN_DOWNTIME_MS) parts.push({ ...wait, startedAt });
  return parts;
}
