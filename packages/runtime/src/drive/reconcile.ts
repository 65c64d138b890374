// Winds down an operation that was aborted or whose hook failed, once none of its effects is running.

import { CANCELLED, isOpenCall, stopForHook, stopOperation } from "@keelson/core/internal";
import type { HookFailed } from "../errors.ts";
import { cancelDeferred } from "./deferred.ts";
import type { Drive } from "./drive.ts";
import { leaveQuotaLines } from "./quotas.ts";
import { settleOrphan } from "./receive.ts";
import { hookFailure } from "./run-hook.ts";
import { withEffects } from "./step.ts";
import { prepareClose } from "./tools/prepare-calls.ts";

const ABORTED = { kind: "aborted" } as const;

/** After an abort. It never parks, and its only hook is `after_tool`, for a checkpoint. */
export async function reconcile(drive: Drive): Promise<void> {
  drive.gateClosed = true;
  const { state } = drive.operation;
  if (state.at === "assistant.effect_pending") return settleOrphan(drive, state.request);
  if (state.at === "tools") {
    // If an earlier process stored the abort, the hook's grace has yet to start.
    if (!drive.effects.signal.aborted) drive.abort();
    const open = state.batch.calls.filter(isOpenCall);
    const batchEnd = { unstarted: CANCELLED, ending: ABORTED };
    const { name, plan } = await withEffects(prepareClose(drive, state.batch, open, batchEnd));
    return drive.settle(name, plan);
  }
  if ("handle" in state) await cancelDeferred(drive, state);
  await leaveQuotaLines(drive, state.turn.places);
  return drive.settle("abort", (tx) => stopOperation(tx, ABORTED));
}

/** After a hook that failed before the effect that it guards. */
export async function stopAfterHook(drive: Drive, error: HookFailed): Promise<void> {
  const { state } = drive.operation;
  if ("handle" in state) await cancelDeferred(drive, state);
  await leaveQuotaLines(drive, state.turn.places);
  await drive.take({ name: "fail", plan: (tx) => stopForHook(tx, hookFailure(error), error.message) });
}
