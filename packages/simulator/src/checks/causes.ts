// An operation fails only for a cause that docs/errors.md gives its code, and only once it has tried what it can.
import type { OperationMeta, StoredResult } from "@keelson/core/internal";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { heardBy, turnsIn } from "./pacing.ts";
import { ancestry } from "./view.ts";
import { isAnswer, isRefusal } from "./witness.ts";

/** A run that was stopped has failed only if its time ran out. */
export function isOverdue(
  { witness }: Run,
  { error, startedAt, endedAt }: StoredResult,
  { timeoutMs = 0 }: OperationMeta,
) {
  return (
    error?.code === "limit_reached" && witness.timeouts.has(timeoutMs) && endedAt - startedAt >= timeoutMs
  );
}

/** @param at The state from which it ended. */
export function hasCause(run: Run, owner: Process, result: StoredResult, meta: OperationMeta, at: string) {
  const { witness, settings } = run;
  const { runId, operation, error } = result;
  const requests = witness.requestsOf(runId);
  const failures = requests.flatMap(({ reply }) => reply?.failure ?? []);
  const hasSearched = requests.some(({ isProbe }) => isProbe);
  const isLasting =
    hasSearched || requests.some(({ threw }) => threw) || failures.some(({ retryable }) => !retryable);
  const own = [...ancestry(run, result.tipId)].filter(({ id }) => witness.placedBy.get(id) === runId);
  const summaryHooks = [
    ...witness.hookCalls("before_compaction", runId),
    ...witness.hookCalls("before_navigation", runId),
  ];
  // A crash spends an attempt, which may never have been sent.
  const hasMoved = witness.begunBy.get(runId) !== owner;
  const { maxAttempts = 5, giveUpAfterMs = Number.POSITIVE_INFINITY } = settings.retry ?? {};
  // So does a turn that another run takes in an outage, or a pass through models that are cooling down.
  const mayBeHeldBack = result.endedAt - result.startedAt >= giveUpAfterMs || settings.fallback !== undefined;
  const turns = turnsIn(heardBy(run, runId)).length;
  switch (error?.code) {
    case "provider_error":
      return isLasting;
    case "context_overflow": {
      const hasCompacted =
        summaryHooks.length > 0 ||
        requests.some(({ purpose }) => purpose === "compaction") ||
        own.some(({ type }) => type === "compaction");
      const hasTried =
        hasCompacted || hasSearched || hasMoved || mayBeHeldBack || settings.compaction?.enabled === false;
      return failures.some(isRefusal) && hasTried;
    }
    case "retries_exhausted": {
      const unsent = own.filter((entry) => "recovered" in entry && entry.recovered).length;
      const unanswered = requests.filter(({ reply, isProbe }) => isProbe || !isAnswer(reply)).length;
      return unanswered + unsent >= maxAttempts || mayBeHeldBack || at.startsWith("deferred");
    }
    case "summary_failed": {
      const isStopped = summaryHooks.some(({ state }) => state === "failed");
      const hasTried = isLasting || requests.length >= maxAttempts || hasMoved || mayBeHeldBack;
      return operation !== "run" && (isStopped || hasTried);
    }
    case "limit_reached":
      return isAtLimit(run, result, meta, turns);
    case "invalid_output":
      return meta.outputSchema && turns >= 3;
    case "invalid_tool_calls":
      return turns >= 5;
    case "quota_reached":
      return settings.quotas?.some(({ onReach }) => onReach === "fail");
    case "configuration_error":
      return error.message.includes("The callback threw.");
    default:
      return true;
  }
}

/** A subagent counts against the limits of the runs above it, and so does a run that its report wakes. */
function isAtLimit({ witness }: Run, { runId, usage }: StoredResult, meta: OperationMeta, turns: number) {
  const { limits, senders, parentId } = witness.origins.get(runId) ?? {};
  if (!limits) return !senders || !meta.promptEntryIds?.length || parentId !== undefined;
  const { maxTurns = Number.POSITIVE_INFINITY, maxTokens } = limits;
  const hasSubagent = [...witness.origins.values()].some((origin) => origin.parentId === runId);
  return turns >= maxTurns || (maxTokens !== undefined && (usage.totalTokens >= maxTokens || hasSubagent));
}
