import type { SummarySource, SummaryTask } from "@keelson/core/internal";
import type { Context } from "@keelson/session";
import { type Ending, endOperation, failure } from "../lane/end.ts";
import type { Transaction } from "../lane/transaction.ts";
import { commitNavigation } from "./navigation.ts";

/** Stores a finished summary, and goes on to what its task was for. */
export async function applySummary(
  tx: Transaction,
  { goal }: SummaryTask,
  { retainedTail }: SummarySource,
  summary: string,
  context: Context,
): Promise<void> {
  if (goal.kind === "navigation") return commitNavigation(tx, goal, context, summary);
  tx.place({ type: "compaction", summary, retainedTail, tokensBefore: goal.tokensBefore });
  if (goal.reason === "manual") return endOperation(tx, { kind: "completed" });
  tx.emit({ type: "compaction_end", reason: goal.reason, outcome: "completed" });
  tx.enter({ at: "checkpoint", next: "assistant" });
}

/** Gives a summary up. History and the tip stay as they are. */
export function dropSummary(
  tx: Transaction,
  task: SummaryTask,
  outcome: "declined" | "aborted" | "failed",
  error = "",
): void {
  const reason = task.goal.kind === "compaction" ? task.goal.reason : "manual";
  if (outcome === "aborted" || reason === "manual") {
    stopSummary(tx, task, outcome === "failed" ? failure("summary_failed", error) : { kind: outcome });
    return;
  }
  tx.emit({ type: "compaction_end", reason, outcome });
  if (reason === "threshold") {
    // The request may still fit.
    tx.enter({ at: "checkpoint", next: "assistant" });
  } else {
    const why = outcome === "declined" ? "was declined" : `failed (${error})`;
    const message = `The request does not fit the model, and compaction ${why}. Compact, or use a model with a larger window.`;
    endOperation(tx, failure("context_overflow", message));
  }
}

/** Gives a summary up together with its operation. */
export function stopSummary(tx: Transaction, { goal }: SummaryTask, ending: Ending): void {
  if (goal.kind === "compaction" && goal.reason !== "manual")
    tx.emit({ type: "compaction_end", reason: goal.reason, outcome: ending.kind });
  endOperation(tx, ending);
}
