// The ways in which an operation stops short: an abort, and a hook that failed.
import { frozen } from "@keelson/session";
import { type Drained, viewInbox } from "../state/inbox.ts";
import type { Draft } from "./draft.ts";
import { type Ending, endOperation } from "./end.ts";
import { takeItems } from "./inbox.ts";
import { discardPoll } from "./request.ts";
import { dropSummary, stopSummary } from "./summary.ts";

/** Marks the operation, and each run that works for it, as aborted. Returns the messages that will get no answer. */
export function cancelOperation(draft: Draft): Drained {
  const { control } = draft.operation.state;
  if (control.status === "cancel_requested") return control.drained;
  const items = draft.state.inbox.filter(
    ({ kind, timer }) => (kind === "steer" || kind === "followUp") && timer === undefined,
  );
  const { steer, followUp } = viewInbox(items).queues;
  const drained = frozen({ steer, followUp });
  draft.amend({ control: { status: "cancel_requested", drained } });
  draft.emit({ type: "operation_abort", drained });
  takeItems(draft, items);
  for (const child of draft.children()) cancelOperation(child);
  return drained;
}

/** Ends an operation that has no request and no call to settle first. */
export function stopOperation(draft: Draft, ending: Ending): void {
  discardPoll(draft);
  if ("task" in draft.operation.state) stopSummary(draft, ending);
  else endOperation(draft, ending);
}

/** Stops what a failed hook guarded, when no effect of that step is under way. A summary's hook stops only the summary. */
export function stopForHook(draft: Draft, ending: Ending, error: string): void {
  if (draft.operation.state.at === "summary.deciding") dropSummary(draft, "failed", error);
  else stopOperation(draft, ending);
}
