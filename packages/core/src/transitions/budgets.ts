// A run's limits outlive it for as long as its background subagents have consequences. Each of their requests, and each
// turn of a run that they wake, is counted in the same budget, and only a caller's own prompt or message opens another.
// So starting subagents neither escapes a cap on spend, nor keeps a lane waking for ever.
import { addUsage, type Usage } from "@keelson/session";
import { type Budget, budgetKey } from "../state/background.ts";
import type { InboxItem } from "../state/inbox.ts";
import type { Draft } from "./draft.ts";

/** Gives the open run a budget, unless it has one, and returns the key. */
export function openBudget(draft: Draft): string {
  const { meta, state } = draft.operation;
  const key = budgetKey(draft.operation);
  if (!draft.state.budgets?.[key]) {
    const budget = { limits: meta.settings.limits, turns: 0, usage: state.tally.usage };
    draft.change({ budgets: { ...draft.state.budgets, [key]: budget } });
  }
  return key;
}

/** The budget that a run goes on with, if it begins with these items and nobody but subagents has asked for it. */
export function inheritedBudget(items: readonly InboxItem[]): string | undefined {
  return items.some(isCallersMessage) ? undefined : items.find(({ budget }) => budget)?.budget;
}

/** A caller's message that joins a woken run is not held to what an earlier prompt has left. The run's own limits remain. */
export function leaveBudgetFor(draft: Draft, placed: readonly InboxItem[]): void {
  const { tally } = draft.operation.state;
  if (tally.budget && placed.some(isCallersMessage)) draft.amend({ tally: { ...tally, budget: undefined } });
}

/** The budget that binds the open run, if one does. */
export function budgetOf(draft: Draft): Budget | undefined {
  const { holder, key } = placeOf(draft);
  return holder.state.budgets?.[key];
}

/** Counts what the open run has just spent, or as it ends, its turns. */
export function addToBudget(
  draft: Draft,
  used: { readonly usage: Usage } | { readonly turns: number },
): void {
  const budget = budgetOf(draft);
  if (!budget) return;
  const { holder, key } = placeOf(draft);
  const sum =
    "usage" in used ? { usage: addUsage(budget.usage, used.usage) } : { turns: budget.turns + used.turns };
  holder.change({ budgets: { ...holder.state.budgets, [key]: { ...budget, ...sum } } });
}

/** Deletes the lane's budgets that bind no run, no subagent and no report any more. */
export function closeBudgets(draft: Draft): void {
  const { budgets, operation, inbox } = draft.state;
  if (!budgets) return;
  const used = new Set([
    operation && budgetKey(operation),
    ...inbox.map(({ budget }) => budget),
    ...draft.backgroundRuns().map((child) => child.operation.meta.background?.budget),
  ]);
  const kept = Object.entries(budgets).filter(([key]) => used.has(key));
  if (kept.length < Object.keys(budgets).length)
    draft.change({ budgets: kept.length > 0 ? Object.fromEntries(kept) : undefined });
}

function isCallersMessage({ kind, budget }: InboxItem): boolean {
  return (kind === "steer" || kind === "followUp") && budget === undefined;
}

function placeOf(draft: Draft): { readonly holder: Draft; readonly key: string } {
  const { background } = draft.operation.meta;
  if (background) return { holder: draft.onLane(background.lane), key: background.budget };
  return { holder: draft, key: budgetKey(draft.operation) };
}
