import type { Usage } from "@keelson/session";
import { type Model, modelName } from "./models.ts";
import { type Quota, quotasFor } from "./quotas/quota.ts";
import type { Operation } from "./state/operation.ts";
import type { Limits } from "./state/settings.ts";

/** Whether somebody has stated what a model costs, if only that it is free. */
function hasPrice({ cost }: Model): boolean {
  const { input = Number.NaN, output = Number.NaN, known = true } = cost ?? {};
  return input >= 0 && output >= 0 && (known || input + output > 0);
}

/** Whether somebody has stated that a model costs nothing. */
export function isFree(model: Model): boolean {
  return hasPrice(model) && model.cost?.input === 0 && model.cost.output === 0;
}

/** Why a cap on cost cannot bind this model, if it cannot: each of its requests would count as free. */
export function unenforceableCap({ maxCostUsd }: Limits, model: Model): string | undefined {
  if (maxCostUsd === undefined || maxCostUsd >= Number.MAX_SAFE_INTEGER) return undefined;
  if (hasPrice(model)) return undefined;
  const name = modelName(model);
  return `limits.maxCostUsd cannot work with ${name}, whose price is not known. Give the model a \`cost\`, with \`known: true\` in it if it is free, or use limits.maxTokens.`;
}

/** Why these quotas cannot bind this model, if they cannot: each of its requests would count as free. */
export function unenforceableQuota(quotas: readonly Quota[], model: Model): string | undefined {
  const quota = quotasFor(quotas, model.provider).find(({ costUsd }) => costUsd !== undefined);
  if (!quota || hasPrice(model)) return undefined;
  return `The costUsd of the quota ${JSON.stringify(quota.key)} cannot work with ${modelName(model)}, whose price is not known. Give the model a \`cost\`, with \`known: true\` in it if it is free, or limit tokens.`;
}

/** Some limits, and what has been spent against them. */
export interface Cap {
  readonly limits: Limits;
  readonly usage: Usage;
}

/** When a run is out of time, if it has a timeout and has not been stopped. */
export function deadlineOf({ meta, state }: Operation): number | undefined {
  const { startedAt, timeoutMs } = meta;
  return timeoutMs === undefined || state.control.status !== "running" ? undefined : startedAt + timeoutMs;
}

/** The limit on turns in words, if it allows no more than these. */
export function reachedTurns({ maxTurns }: Limits, turns: number): string | undefined {
  return turns >= maxTurns ? `${maxTurns} turns (limits.maxTurns)` : undefined;
}

/** Which of these caps allows no further request, in words, if one does. */
export function reachedSpend(caps: readonly Cap[]): string | undefined {
  for (const { limits, usage } of caps) {
    const { maxCostUsd, maxTokens } = limits;
    const { cost, totalTokens } = usage;
    // Ten times 0.10 adds up to just under 1 in floating point.
    if (maxCostUsd !== undefined && cost.total >= maxCostUsd * (1 - 1e-9))
      return `$${maxCostUsd} (limits.maxCostUsd)`;
    if (maxTokens !== undefined && totalTokens >= maxTokens) return `${maxTokens} tokens (limits.maxTokens)`;
  }
  return undefined;
}

/** Whether a run has a deadline that has passed. */
export function isOverdue(operation: Operation, now: number): boolean {
  const deadline = deadlineOf(operation);
  return deadline !== undefined && deadline <= now;
}
