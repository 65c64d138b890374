import type { OperationState } from "@keelson/core";
import { Closed, type Context } from "@keelson/session";
import type { Shared } from "../commit/live-lane.ts";
import { atLeast } from "../config/policies.ts";
import { driveOf } from "../drive/drive.ts";
import { refuseDeadlock } from "./refusals.ts";

/** Starts no new effect from now on, and waits for the running ones. Says whether they all settled in time. */
export async function drain(shared: Shared, timeoutMs: number, context: Context): Promise<boolean> {
  shared.admit(context);
  atLeast("timeoutMs", timeoutMs, 0);
  for (const lane of shared.lanes.values()) refuseDeadlock(lane, "drain");
  shared.draining ??= new Closed(
    "The harness is draining. Open operations are stored: resume them in the next process.",
  );

  const passes = [...shared.lanes.values()].map(driveOf).map(async (drive) => {
    drive?.wake();
    const outcome = await drive?.observe(context).catch(() => context.abortSignal?.throwIfAborted());
    // A manual drive stays parked, so an effect that it has begun is not going to be stored.
    return !(outcome?.kind === "action_required" && drive && hasOpenEffect(drive.operation.state));
  });
  let cancel = () => {};
  const late = new Promise<false>((resolve) => {
    cancel = shared.clock.setTimer(() => resolve(false), timeoutMs);
  });
  const settled = await Promise.race([Promise.all(passes).then((all) => all.every(Boolean)), late]).finally(
    cancel,
  );
  await shared.sync(context);
  return settled;
}

function hasOpenEffect(state: OperationState): boolean {
  if (state.at !== "tools") return state.at.endsWith("effect_pending");
  return state.batch.calls.some((call) => call.status === "effect_pending" && !call.suspended);
}
