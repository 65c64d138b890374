import { type Clock, systemClock } from "@keelson/runtime";
import type { Repo } from "@keelson/session";

/** A cut network gives no error, and a load balancer does not wait long. */
const STORE_TIMEOUT_MS = 3000;

/** Whether a host can take work. It holds no text of an error, so anyone may see it. */
export type Health =
  | { readonly ok: true }
  | { readonly ok: false; readonly reason: "closing" | "store_failed" | "store_timeout" };

/**
 * Gives a check that asks the store for one session's revision, which also fails if the store was removed or replaced.
 * Checks that overlap share one read, so a crowd of callers costs the store no more than one does.
 */
export function storeHealth(repo: Repo, clock: Clock = systemClock): () => Promise<Health> {
  let asking: Promise<Health> | undefined;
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
  return () => {
    asking ??= ask().finally(() => (asking = undefined));
    return asking;
  };
}
