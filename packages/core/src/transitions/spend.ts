import { addUsage, frozen, type NewUsageRow, type Usage, write } from "@keelson/session";
import { reachedLimit, unenforceableCap } from "../limits.ts";
import { noteProgress } from "./call-state.ts";
import type { Draft } from "./draft.ts";
import { type Ending, failure } from "./end.ts";

/**
 * Writes a usage row. The same commit adds it to what the run has spent, and to each run that it works for, so
 * no crash can part a cost from a limit.
 */
export function charge(
  draft: Draft,
  fields: Pick<NewUsageRow, "source" | "model" | "usage" | "entryId" | "details"> & { readonly id?: string },
): void {
  const runId = draft.state.operation?.meta.id;
  const { id = draft.newId(), ...rest } = fields;
  const row = frozen({ id, timestamp: draft.now, lane: draft.state.name, runId, ...rest });
  draft.emit({ type: "usage", row: { ...row, seq: draft.write(write.usage(row)) } });
  if (runId === undefined) return;
  addToTally(draft, row.usage);
  for (const { lane, invocationId } of draft.ancestors()) {
    addToTally(lane, row.usage);
    noteProgress(lane, invocationId);
  }
}

/** How a run ends if a limit keeps it from making another request. */
export function limitFailure(draft: Draft): Ending | undefined {
  const ancestors = draft.ancestors().map(({ lane }) => lane.operation);
  const limit = reachedLimit(draft.operation, ancestors);
  if (limit) return failure("limit_reached", `The run reached its limit of ${limit}. Prompt again to go on.`);
  // Acceptance refuses this, but a deploy or a subagent can still bring a capped run a model with no price.
  for (const { meta } of [draft.operation, ...ancestors]) {
    const { limits } = meta.settings;
    if (limits.maxCostUsd === undefined) continue;
    const model = draft.plan.around.findModel(draft.lane.configuration.model);
    const problem = model && unenforceableCap(limits, model);
    if (problem) return failure("configuration_error", problem);
  }
  return undefined;
}

function addToTally(draft: Draft, usage: Usage): void {
  const { tally } = draft.operation.state;
  draft.amend({ tally: { ...tally, usage: addUsage(tally.usage, usage) } });
}
