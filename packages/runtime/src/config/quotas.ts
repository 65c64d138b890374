import { counterKey, MEASURES, PERIOD_MS, type Quota, slides } from "@keelson/core/internal";
import { checkName, checkOptions, frozen, InvalidInput, oneOf } from "@keelson/session";
import { atLeast } from "./policies.ts";

const MAX_QUOTAS = 16;
const MAX_KEY_CHARS = 256;

/** Checks the `quotas` option, and fills in each `onReach`. */
export function resolveQuotas(quotas: readonly Quota[] = []): readonly Quota[] {
  if (!Array.isArray(quotas) || quotas.length > MAX_QUOTAS)
    throw new InvalidInput(
      `quotas must be an array of up to ${MAX_QUOTAS}. Write: quotas: [{ key, per, requests }]`,
    );
  const resolved = new Map<string, Quota>();
  for (const [index, given] of (quotas as readonly Quota[]).entries()) {
    const quota = resolveQuota(given, `quotas[${index}]`);
    if (resolved.has(counterKey(quota)))
      throw new InvalidInput(
        `Two quotas have the key ${JSON.stringify(quota.key)} and are per ${quota.per}. Put their limits in one.`,
      );
    resolved.set(counterKey(quota), quota);
  }
  return frozen([...resolved.values()]);
}

/** @throws InvalidInput unless these name a quota's counter. */
export function checkCounter({ key, per }: Pick<Quota, "key" | "per">, what: string): void {
  if (checkName(key, `${what}.key`).length > MAX_KEY_CHARS)
    throw new InvalidInput(`${what}.key is over ${MAX_KEY_CHARS} characters. Use a shorter one.`);
  const periods = Object.keys(PERIOD_MS);
  if (!periods.includes(per))
    throw new InvalidInput(`${what}.per is ${String(per)}. Use one of ${periods.join(", ")}.`);
}

function resolveQuota(quota: Quota, what: string): Quota {
  checkOptions(quota, what, ["key", "per", "requests", "tokens", "costUsd", "provider", "onReach"]);
  checkCounter(quota, what);
  const { key, per, onReach = slides(per) ? "wait" : "fail" } = quota;
  const limits = MEASURES.filter((measure) => quota[measure] !== undefined).map(
    (measure) => [measure, atLeast(`${what}.${measure}`, quota[measure], 0)] as const,
  );
  if (limits.length === 0)
    throw new InvalidInput(`${what} limits nothing. Give it requests, tokens or costUsd.`);
  if (Number.isFinite(quota.requests) && !Number.isInteger(quota.requests))
    throw new InvalidInput(`${what}.requests is ${quota.requests}. Pass a whole number.`);
  return {
    key,
    per,
    ...Object.fromEntries(limits),
    ...(quota.provider !== undefined && { provider: checkName(quota.provider, `${what}.provider`) }),
    onReach: oneOf(`${what}.onReach`, onReach, ["wait", "fail"]),
  };
}
