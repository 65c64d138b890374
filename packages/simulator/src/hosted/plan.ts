import type { Quota } from "@keelson/core";
import { USD_PER_TOKEN } from "../application/provider.ts";
import { someSettings } from "../application/settings.ts";
import type { World } from "../world/world.ts";
import type { Deployment } from "./deployment.ts";

/** The part of an id before the slash names its tenant. */
const SESSION_IDS = ["acme/1", "bolt/1", "acme/2", "bolt/2", "acme/3", "bolt/3"] as const;

export type Plan = ReturnType<typeof somePlan>;

/** What stays the same through one run. */
export function somePlan(world: World, { hasLongWaits }: Deployment) {
  const hasQuotas = world.chance(0.2);
  const onReach = () => (hasLongWaits && world.chance(0.7) ? ("wait" as const) : ("fail" as const));
  // A request comes to about 15 tokens.
  const limitOf = (requests: number) =>
    world.pick([
      { requests },
      { requests },
      { tokens: 15 * requests },
      { costUsd: 15 * requests * USD_PER_TOKEN },
    ]);
  const { drive: _drive, outbox: _outbox, quotas: _quotas, ...settings } = someSettings(world);
  return {
    ids: SESSION_IDS.slice(0, world.pick([1, 2, 2, 3, 3, 6])),
    lanes: world.chance(0.25) ? ["main", "second"] : ["main"],
    concurrency: world.pick([1, 1, 2, 100]),
    hasOnResult: world.chance(0.9),
    hasOnWait: world.chance(0.9),
    /** Whether the sessions of a process learn of an outage together. */
    sharesCredential: world.chance(0.5),
    providerQuota: hasQuotas ? { ...limitOf(world.pick([3, 8])), onReach: onReach() } : undefined,
    tenantQuota:
      hasQuotas && world.chance(0.6) ? { ...limitOf(world.pick([2, 5])), onReach: onReach() } : undefined,
    settings,
  };
}

/** All sessions share the provider's quota, and those of one tenant share its own. */
export function quotasOf({ providerQuota, tenantQuota }: Plan, id: string): Quota[] | undefined {
  if (!providerQuota) return undefined;
  const quotas: Quota[] = [{ key: "provider", per: "minute", ...providerQuota }];
  const per = tenantQuota?.onReach === "wait" ? "minute" : "day";
  return tenantQuota ? [...quotas, { key: `tenant/${id.split("/")[0]}`, per, ...tenantQuota }] : quotas;
}
