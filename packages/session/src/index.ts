export * from "./addresses.ts";
export * from "./attribution.ts";
export * from "./branch.ts";
export { checkFlags, checkName, optionalText } from "./check-input.ts";
export * from "./check-message.ts";
export * from "./check-options.ts";
export * from "./commit-rules.ts";
export * from "./context.ts";
export * from "./entries.ts";
export * from "./errors.ts";
export type { FoundRuns, RunQuery } from "./find-runs.ts";
export type { ForkOptions } from "./fork.ts";
export { Migration } from "./format-1.ts";
export * from "./ids.ts";
export * from "./index-places.ts";
export * from "./json.ts";
export { spellOutLossy } from "./json-replacers.ts";
export { migratedActiveAt, unreadableSession } from "./list-by-opening.ts";
export * from "./listing.ts";
export * from "./memory-index.ts";
export * from "./memory-store.ts";
export * from "./messages.ts";
export { fitPage, selectPage, takePage, WALK_PAGE, walkPages } from "./pages.ts";
export type { Pruned, PruneOptions } from "./prune.ts";
export * from "./repo.ts";
export * from "./reserved.ts";
export * from "./result.ts";
export * from "./run-rows.ts";
export * from "./session.ts";
export * from "./session-info.ts";
export {
  type SharedPage,
  type SharedRow,
  SharedRows,
  type SharedStore,
  type SharedSwap,
} from "./shared-store.ts";
export type { Expiring, SharedChange, SharedOptions } from "./shared-values.ts";
export { SortedMap } from "./sorted-map.ts";
export type { Spend, SpendQuery } from "./spend-groups.ts";
export * from "./spend-rows.ts";
export * from "./standing.ts";
export * from "./storage.ts";
export * from "./store-index.ts";
export { flusher, inTurn, nextTurn } from "./turns.ts";
export * from "./usage.ts";
export * from "./writes.ts";
