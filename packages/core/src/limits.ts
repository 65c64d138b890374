import type { Operation } from "./state/operation.ts";

/**
 * Which limit keeps a run from making another request, in words, if one does.
 * @param ancestors The runs that it works for. Their caps on spend bind it too.
 */
export function reachedLimit(run: Operation, ancestors: readonly Operation[]): string | undefined {
  const { maxTurns } = run.meta.settings.limits;
  if (run.state.tally.turns >= maxTurns) return `${maxTurns} turns (limits.maxTurns)`;
  for (const { meta, state } of [run, ...ancestors]) {
    const { maxCostUsd, maxTokens } = meta.settings.limits;
    const { cost, totalTokens } = state.tally.usage;
    // Ten times 0.10 adds up to just under 1 in floating point.
    if (maxCostUsd !== undefined && cost.total >= maxCostUsd * (1 - 1e-9))
      return `$${maxCostUsd} (limits.maxCostUsd)`;
    if (maxTokens !== undefined && totalTokens >= maxTokens) return `${maxTokens} tokens (limits.maxTokens)`;
  }
  return undefined;
}
