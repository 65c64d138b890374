import type { HookFailed } from "../errors.ts";
import { type Ending, endOperation, failure } from "../lane/end.ts";
import { cancelDeferred, discardPoll } from "./deferred.ts";
import type { Drive } from "./drive.ts";
import { dropSummary, stopSummary } from "./summary-boundary.ts";

/** How an operation ends for a hook. The error of `after_response` can quote the response, so it is not stored. */
export function hookFailure({ hook, message }: HookFailed): Ending {
  const problem =
    hook === "after_response"
      ? "The after_response hook failed, so the response was withheld. The handler_error event has the cause"
      : message.replace(/\.$/, "");
  return failure("hook_failed", `${problem}. Mend the hook, then call continue().`);
}

/** Stops what a failed hook guarded, when no effect of that step is under way. */
export async function stopForHook(drive: Drive, error: HookFailed): Promise<void> {
  const { state } = drive.operation;
  if ("handle" in state) await cancelDeferred(drive, state);
  await drive.advance("fail", (tx) => {
    if ("handle" in state) discardPoll(tx, state);
    if (state.at === "summary.deciding") dropSummary(tx, state.task, "failed", error.message);
    else if ("task" in state) stopSummary(tx, state.task, hookFailure(error));
    else endOperation(tx, hookFailure(error));
  });
}
