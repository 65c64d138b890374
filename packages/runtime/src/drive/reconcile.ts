import { isOpenCall } from "@keelson/core/internal";
import { endOperation } from "../lane/end.ts";
import { recoverResponse } from "./assistant.ts";
import { cancelDeferred, discardPoll } from "./deferred.ts";
import type { Drive } from "./drive.ts";
import { dropSummary } from "./summary-boundary.ts";
import { closeCalls } from "./tools/close-calls.ts";
import { CANCELLED } from "./tools/outcomes.ts";

/** Winds down an aborted operation that has no effect running. It never parks, and its only hook is `after_tool`, for a checkpoint. */
export async function reconcile(drive: Drive): Promise<void> {
  drive.closeGate();
  const { state } = drive.operation;
  switch (state.at) {
    case "assistant.effect_pending":
      return recoverResponse(drive, state.request);
    case "tools":
      // If an earlier process stored the abort, the hook's grace has yet to start.
      if (!drive.effects.signal.aborted) drive.abort();
      return closeCalls(drive, state.batch.calls.filter(isOpenCall), {
        unstarted: CANCELLED,
        ending: { kind: "aborted" },
      });
    case "deferred.suspended":
    case "deferred.effect_pending":
      await cancelDeferred(drive, state);
      return drive.settle("abort", (tx) => {
        discardPoll(tx, state);
        endOperation(tx, { kind: "aborted" });
      });
    case "summary.deciding":
    case "summary.ready":
    case "summary.effect_pending":
    case "summary.retry_wait":
      return drive.settle("abort", (tx) => dropSummary(tx, state.task, "aborted"));
    case "starting":
    case "checkpoint":
    case "assistant.ready":
    case "assistant.retry_wait":
    case "navigation.ready_to_commit":
      return drive.settle("abort", (tx) => endOperation(tx, { kind: "aborted" }));
  }
}
