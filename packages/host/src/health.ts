import { setTimeout } from "node:timers/promises";
import { type Clock, systemClock } from "@keelson/runtime";
import type { Repo } from "@keelson/session";

/** A cut network gives no error, and a load balancer does not wait long. */
const STORE_TIMEOUT_MS = 3000;

/** Anyone may ask, so a check that follows another this closely is held for this long, and gathers those behind it. */
const PACE_MS = 100;

/** Whether a host can take work. It holds no text of an error, so anyone may see it. */
export type Health =
  | { readonly ok: true }
  | { readonly ok: false; readonly reason: "closing" | "store_failed" | "store_timeout" };

/**
 * Gives a check that asks the store for one session's revision, which also fails if the store was removed or replaced.
 * Checks that overlap share one read, so no crowd of callers costs the store more than about ten reads a second.
 */
export function storeHealth(repo: Repo, clock: Clock = systemClock): () => Promise<Health> {
  let asking: Promise<Health> | undefined;
  let endedAt = Number.NEGATIVE_INFINITY;
  const ask = () =>
    new Promise<Health>((resolve) => {
      const cancel = clock.setTimer(() => resolve({ ok: false, reason: "store_timeout" }), STORE_TIMEOUT_MS);
      repo
        .revisions(["health"])
        .then(
          () => resolve({ ok: true }),
          () => resolve({ ok: false, reason: "store_failed" }),
        )
        .finally(cancel);
    });
  const pace = () => performance.now() - endedAt < PACE_MS && setTimeout(PACE_MS);
  return () => {
    asking ??= Promise.all([ask(), pace()]).then(([health]) => {
      [asking, endedAt] = [undefined, performance.now()];
      return health;
    });
    return asking;
  };
}
