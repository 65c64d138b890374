// A message ends the wait of an `interruptible` call. Like a signal or a result, it does so in the commit that stores
// it, and only if the wait is not over. So whichever is stored first wins, with or without the application's code.
import type { ToolCallState } from "../state/tool-batch.ts";
import { callWaits, hasPassed } from "../waits.ts";
import { amendCall } from "./call-state.ts";
import type { Draft } from "./draft.ts";
import { interruptExternalCall } from "./external.ts";

/** The calls whose wait a message would end now. */
export function interruptibleCalls(draft: Draft): ToolCallState[] {
  const state = draft.state.operation?.state;
  if (state?.at !== "tools" || draft.cancelled) return [];
  return state.batch.calls.filter((call) => {
    const waits = "interruptible" in call && call.interruptible ? callWaits(call) : [];
    return waits.length > 0 && !hasPassed(waits, draft.now);
  });
}

/** Ends the wait of one of those. Its tool is not entered again. */
export function interruptCall(draft: Draft, { invocationId, status }: ToolCallState): void {
  if (status === "awaiting_result") interruptExternalCall(draft, invocationId);
  else amendCall(draft, invocationId, () => ({ interrupted: true, waits: undefined }));
}
