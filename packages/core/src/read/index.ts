// What a stored session shows: its status, runs and tree. The command and the server only render these.
export { readTimers } from "../restore-timers.ts";
export { readSetAside } from "../set-aside.ts";
export * from "./asked-call.ts";
export * from "./find-quotas.ts";
export * from "./find-upcoming.ts";
export * from "./find-waits.ts";
export { PAGE_BYTES } from "./pages.ts";
export * from "./runs.ts";
export * from "./sessions.ts";
export type { Span } from "./span.ts";
export { readSubagents, type Subagent, type SubagentQuery } from "./subagents.ts";
export * from "./timeline.ts";
export {
  type Branch,
  type EntryPage,
  readEntries,
  readTree,
  type TreeNode,
  type TreeOptions,
  toBranches,
} from "./tree.ts";
export * from "./wait-outcome.ts";
