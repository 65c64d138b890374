import {
  addUsage,
  beginStretch,
  continues,
  extendStretch,
  frozen,
  type NewUsageRow,
  type Stretch,
  standsAlone,
  stretchRow,
  type UsageRow,
  unpricedIn,
  write,
} from "@keelson/session";
import { type Cap, isFree, reachedSpend, reachedTurns, unenforceableCap } from "../limits.ts";
import { addToBudget, budgetOf } from "./budgets.ts";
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
  // Only now is it known what the model costs, since a later deploy may give it another price.
  const model = rest.model && unpricedIn(rest) > 0 && draft.plan.around.findModel(rest.model);
  const unpricedTokens = model && isFree(model) ? 0 : undefined;
  const row = frozen({ id, timestamp: draft.now, lane: draft.state.name, runId, ...rest, unpricedTokens });
  const stored = { ...row, seq: draft.write(write.usage(row)) };
  draft.emit({ type: "usage", row: stored });
  const stretch = stretchAfter(draft, stored);
  if (runId === undefined) return;
  addToTally(draft, row, stretch);
  const above = principalsOf(draft);
  for (const { lane, invocationId } of above) {
    addToTally(lane, row);
    noteProgress(lane, invocationId);
  }
  addToBudget(above.at(-1)?.lane ?? draft, { usage: row.usage });
}

/** The operation's stretch of the ledger once it has this charge. A stretch that is over gets its sums written. */
function stretchAfter(draft: Draft, row: UsageRow): Stretch | undefined {
  const { operation } = draft.state;
  const stretch = operation?.state.tally.stretch;
  if (standsAlone(row)) {
    draft.write(stretchRow(beginStretch(row, operation?.meta.actor)));
    return stretch;
  }
  if (stretch && continues(stretch, row)) return extendStretch(stretch, row);
  if (stretch) draft.write(stretchRow(stretch));
  return beginStretch(row, operation?.meta.actor);
}

/** How a run ends if a limit keeps it from making another request. */
export function limitFailure(draft: Draft): Ending | undefined {
  const { meta, state } = draft.operation;
  const { turns } = state.tally;
  const caps = capsOf(draft);
  // A subagent has its own count of turns, in the background too.
  const budget = meta.background ? undefined : budgetOf(draft);
  const limit =
    reachedTurns(meta.settings.limits, turns) ??
    (budget && reachedTurns(budget.limits, budget.turns + turns)) ??
    reachedSpend(caps);
  if (limit) return failure("limit_reached", `The run reached its limit of ${limit}. Prompt again to go on.`);
  // Acceptance refuses this, but a deploy or a subagent can still bring a capped run a model with no price.
  for (const { limits } of caps) {
    if (limits.maxCostUsd === undefined) continue;
    const model = draft.plan.around.findModel(draft.lane.configuration.model);
    const problem = model && unenforceableCap(limits, model);
    if (problem) return failure("configuration_error", problem);
  }
  return undefined;
}

/** All that caps a run's spend: its own limits, those of the runs that it works for, and the budget of the first of them. */
export function capsOf(draft: Draft): Cap[] {
  const runs = [draft, ...principalsOf(draft).map(({ lane }) => lane)];
  const caps = runs.map(
    ({ operation: { meta, state } }): Cap => ({ limits: meta.settings.limits, usage: state.tally.usage }),
  );
  return caps.concat(budgetOf(runs.at(-1) as Draft) ?? []);
}

/** The calls that a run works for. One that only waits for a background subagent does not pay for it. */
function principalsOf(draft: Draft) {
  if (!draft.operation.meta.parent) return [];
  const above = draft.ancestors();
  const top = above.findIndex(({ lane }) => lane.operation.meta.background);
  return top < 0 ? above : above.slice(0, top + 1);
}

function addToTally(draft: Draft, row: NewUsageRow, stretch = draft.operation.state.tally.stretch): void {
  const { tally } = draft.operation.state;
  const unpricedTokens = unpricedIn(tally) + unpricedIn(row);
  draft.amend({ tally: { ...tally, usage: addUsage(tally.usage, row.usage), unpricedTokens, stretch } });
}
