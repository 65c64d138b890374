// The ways in which an operation stops short: an abort, a timeout, and a hook that failed.
import { frozen } from "@keelson/session";
import type { BackgroundSubagent } from "../state/background.ts";
import {
  type Drained,
  type InboxItem,
  isForeign,
  meetsIfActor,
  viewInbox,
  wantsAnswer,
} from "../state/inbox.ts";
import type { BackgroundLink, StopCause } from "../state/operation.ts";
import { holdReports, reporterOf } from "./background.ts";
import type { Draft } from "./draft.ts";
import { type Ending, endOperation } from "./end.ts";
import { takeItems } from "./inbox.ts";
import { discardPoll } from "./request.ts";
import { dropSummary, stopSummary } from "./summary.ts";

/** Marks the operation, and each run that works for it, as aborted. Returns the messages that will get no answer. */
export function cancelOperation(draft: Draft, cause?: StopCause): Drained {
  const { control } = draft.operation.state;
  if (control.status === "cancel_requested") {
    // A run that was out of time would report that, and whoever stops it wants no report.
    if (control.cause === "timeout" && cause !== "timeout") draft.amend({ control: { ...control, cause } });
    return control.drained;
  }
  // Nobody has taken back what is queued behind a run that is out of time.
  const items = cause === "timeout" ? [] : draft.state.inbox.filter((item) => isDrained(item, draft));
  const { steer, followUp } = viewInbox(items).queues;
  const drained = frozen({ steer, followUp });
  draft.amend({ control: { status: "cancel_requested", drained, cause } });
  draft.emit({ type: "operation_abort", drained });
  takeItems(draft, items);
  for (const child of draft.children()) cancelOperation(child);
  return drained;
}

/** Which of a lane's background subagents an abort means. By default it means all. */
export interface BackgroundScope {
  /** Leaves alone those that work for anyone else. */
  readonly ifActor?: string | null;
  /** Leaves alone those that spend from any other budget. */
  readonly budgets?: readonly string[];
}

/** The subagents that `cancelBackground` would stop. */
export function backgroundIn(draft: Draft, { ifActor, budgets }: BackgroundScope): BackgroundSubagent[] {
  return (draft.state.background ?? []).filter(({ lane }) => {
    const { meta } = draft.onLane(lane).operation;
    const { budget } = meta.background as BackgroundLink;
    return meetsIfActor(meta, ifActor) && (budgets?.includes(budget) ?? true);
  });
}

/** Aborts the lane's background subagents, and keeps those that have ended from waking it. Returns those that it stops. */
export function cancelBackground(draft: Draft, scope: BackgroundScope): BackgroundSubagent[] {
  const stopped = backgroundIn(draft, scope);
  for (const { lane } of stopped) cancelOperation(draft.onLane(lane));
  holdReports(draft, scope.ifActor, scope.budgets);
  return stopped;
}

/** What is drained goes back to the user as their own, so what a timer, a subagent or another actor has sent stays. */
function isDrained(item: InboxItem, { operation }: Draft): boolean {
  return (
    wantsAnswer(item) && !isForeign(item, operation.meta) && item.timer === undefined && !reporterOf(item)
  );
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
