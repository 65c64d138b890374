import { Closed, type Context } from "@keelson/session";
import { atLeast } from "./config/policies.ts";
import type { Hub } from "./hub.ts";
import { refuseDeadlock } from "./lane/refusals.ts";

/** Starts no new effect from now on, and waits for the running ones. Says whether they all settled in time. */
export async function drain(hub: Hub, timeoutMs: number, context: Context): Promise<boolean> {
  hub.admit(context);
  atLeast("timeoutMs", timeoutMs, 0);
  for (const lane of hub.lanes.values()) refuseDeadlock(lane, "drain");
  hub.draining ??= new Closed(
    "The harness is draining. Open operations are stored: resume them in the next process.",
  );

  // A drive that is parked in manual mode has no effect of its own to wait for.
  const passes = [...hub.lanes.values()].map(async ({ drive }) => {
    drive?.wake();
    await drive?.observe(context).catch(() => context.abortSignal?.throwIfAborted());
  });
  let cancel = () => {};
  const late = new Promise<false>((resolve) => {
    cancel = hub.clock.setTimer(() => resolve(false), timeoutMs);
  });
  const settled = await Promise.race([Promise.all(passes).then(() => true), late]).finally(cancel);
  await hub.sync(context);
  return settled;
}
