import {
  type AssistantMessage,
  endedRun,
  errorMessage,
  frozen,
  type JsonValue,
  runRows,
  stretchRow,
  write,
} from "@keelson/session";
import { addresses } from "../state/addresses.ts";
import { isDelegated } from "../state/family.ts";
import type { OperationMeta } from "../state/operation.ts";
import type { OperationError, OperationResult, Report } from "../state/outcome.ts";
import { reportToParent } from "./background.ts";
import { beginRunForSent } from "./begin.ts";
import { addToBudget, closeBudgets } from "./budgets.ts";
import { wakeParentCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";
import { passOnUnjoined, placeWrites } from "./inbox.ts";
import { markDelegationEnd } from "./marks.ts";

/** How an operation ends. */
export type Ending =
  | { readonly kind: "completed"; readonly output?: JsonValue; readonly report?: Report }
  | { readonly kind: "declined" | "aborted" }
  | { readonly kind: "failed"; readonly error: OperationError };

/** An ending in failure. */
export function failure(code: OperationError["code"], message: string): Ending {
  return { kind: "failed", error: { code, message } };
}

/** How a run ends when a callback among the options throws. */
export function callbackFailure(what: string, error: unknown): Ending {
  return failure("configuration_error", `${what} failed: ${errorMessage(error)}`);
}

/** Ends the operation: places queued writes, stores the result and idles the lane. */
export function endOperation(draft: Draft, ending: Ending): void {
  const { meta, state } = draft.operation;
  placeWrites(draft);
  if (meta.kind === "run") passOnUnjoined(draft);

  const finalMessage = lastResponse(draft);
  const record = {
    operation: meta.kind,
    runId: meta.id,
    ...(ending.kind === "aborted" ? stoppedEnding(draft) : ending),
    lane: draft.state.name,
    actor: meta.actor,
    metadata: meta.metadata,
    reportsTo: meta.background?.lane,
    fromTipId: meta.fromTipId,
    tipId: draft.state.tipId,
    startedAt: meta.startedAt,
    endedAt: draft.now,
    usage: state.tally.usage,
    drained: state.control.status === "cancel_requested" ? state.control.drained : undefined,
    terms: ending.kind === "failed" ? ownTerms(meta) : undefined,
  };
  const result: OperationResult = frozen({ ...record, finalMessage });
  const finalEntryId = finalMessage && state.tally.lastResponseId;
  const previousId = draft.state.lastResult?.runId ?? null;
  const stored = { ...record, finalEntryId, previousId, unpricedTokens: state.tally.unpricedTokens };
  draft.write(write.set(addresses.result(meta.id), stored));
  if (meta.kind === "run")
    for (const row of runRows(endedRun(stored, isDelegated(draft.state)))) draft.write(row);
  if (state.tally.stretch) draft.write(stretchRow(state.tally.stretch));
  if (meta.kind === "run" && !isDelegated(draft.state) && (meta.outbox || draft.lane.settings.outbox)) {
    draft.write(write.set(addresses.outbox(meta.id), meta.id));
    draft.write(write.set(addresses.resultDue(meta.id), 0));
  }
  if (isDelegated(draft.state)) markDelegationEnd(draft, stored);
  wakeParentCall(draft);

  if (meta.kind === "compaction")
    draft.emit({ type: "compaction_end", reason: "manual", outcome: result.kind, result });
  else draft.emit({ type: meta.kind === "run" ? "run_end" : "navigation_end", result });
  if (meta.background) reportToParent(draft, result);
  else addToBudget(draft, { turns: state.tally.turns });
  draft.change({ operation: null, lastResult: result });
  beginRunForSent(draft);
  closeBudgets(draft);
}

function ownTerms({ outputSchema, ownLimits: limits, timeoutMs }: OperationMeta): OperationResult["terms"] {
  return outputSchema || limits || timeoutMs ? { outputSchema, limits, timeoutMs } : undefined;
}

/** A run that is out of time winds down as an aborted one does, but has failed. */
function stoppedEnding({ operation: { meta, state } }: Draft): Ending {
  const timedOut = state.control.status === "cancel_requested" && state.control.cause === "timeout";
  return timedOut
    ? failure("limit_reached", `The run reached its limit of ${meta.timeoutMs} ms (timeoutMs).`)
    : { kind: "aborted" };
}

/** Takes a result out of the outbox. */
export function acknowledgeResult(draft: Draft, runId: string): void {
  draft.write(write.delete(addresses.outbox(runId)));
  draft.write(write.delete(addresses.resultDue(runId)));
}

/** The run's last response, if the transcript still holds it. */
export function lastResponse(draft: Draft): AssistantMessage | undefined {
  const { lastResponseId } = draft.operation.state.tally;
  const entry = lastResponseId === undefined ? undefined : draft.findEntry(lastResponseId);
  return entry?.type === "message" && entry.message.role === "assistant" ? entry.message : undefined;
}
