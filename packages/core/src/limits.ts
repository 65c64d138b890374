import { type Model, modelName } from "./models.ts";
import type { Operation } from "./state/operation.ts";
import type { Limits } from "./state/settings.ts";

/** Why a cap on cost cannot bind this model, if it cannot: each of its requests would count as free. */
export function unenforceableCap({ maxCostUsd }: Limits, model: Model): string | undefined {
  if (maxCostUsd === undefined || maxCostUsd >= Number.MAX_SAFE_INTEGER) return undefined;
  const { input = Number.NaN, output = Number.NaN, known = true } = model.cost ?? {};
  if (input >= 0 && output >= 0 && (known || input + output > 0)) return undefined;
  const name = modelName(model);
  return `limits.maxCostUsd cannot work with ${name}, whose price is not known. Give the model a \`cost\`, with \`known: true\` in it if it is free, or use limits.maxTokens.`;
}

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
