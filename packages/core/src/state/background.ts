import type { Usage } from "@keelson/session";
import type { Operation } from "./operation.ts";
import type { Limits } from "./settings.ts";

/** A subagent that is at work in the background. */
export interface BackgroundSubagent {
  /** The `invocationId` of the call that started it, which is also the id of its run. */
  readonly id: string;
  /** The name of its tool. */
  readonly name: string;
  readonly lane: string;
  /** Its task, cut to a line. */
  readonly task: string;
  readonly startedAt: number;
  /** The `invocationId` of the last call that waited for it. */
  readonly awaitedBy?: string;
}

/**
 * The limits of a run that has started background subagents, and what has been used of them. They go on binding those
 * subagents, the runs that their reports wake, and the subagents that those start in turn.
 */
export interface Budget {
  readonly limits: Limits;
  /** Of the runs on the starting lane that have ended. */
  readonly turns: number;
  readonly usage: Usage;
}

/** The key of the budget that a run shares with the subagents that it starts. */
export function budgetKey({ meta, state }: Operation): string {
  return state.tally.budget ?? ownBudgetKey(meta.id);
}

/** The key of the budget that a run opens, if it goes on with no other. */
export function ownBudgetKey(runId: string): string {
  // A caller may choose any id, such as "constructor".
  return `run/${runId}`;
}
