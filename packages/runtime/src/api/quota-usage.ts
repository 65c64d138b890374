import { type Counter, counterKey, type Quota, type QuotaUsage, usageAt } from "@keelson/core/internal";
import { type Context, checkOptions, InvalidInput, type Repo, type Session } from "@keelson/session";
import { type Clock, systemClock } from "../clock.ts";
import { checkCounter } from "../config/quotas.ts";

/** Reads a quota's counter, and changes nothing. Pass the agents' `clock`, if they have one of their own. */
export async function quotaUsage(
  store: Repo | Session,
  quota: Pick<Quota, "key" | "per">,
  options: { readonly clock?: Clock } = {},
  context?: Context,
): Promise<QuotaUsage> {
  if (typeof store?.updateShared !== "function")
    throw new InvalidInput("quotaUsage needs a repo or a session. Write: quotaUsage(repo, { key, per })");
  checkCounter({ ...quota }, "quota");
  const { clock = systemClock } = checkOptions(options, "quotaUsage", ["clock"]);
  return store.updateShared<Counter, QuotaUsage>(
    [counterKey(quota)],
    ([stored], now) => ({ result: usageAt(stored, quota.per, now) }),
    { now: () => clock.now() },
    context,
  );
}
