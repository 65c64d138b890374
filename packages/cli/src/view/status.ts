import type { LaneSnapshot } from "keelson";
import { approvalsOf } from "../sessions.ts";

/** A stored session in a word. A reader cannot tell whether a process is driving it, so both are `unfinished`. */
export function sessionStatus(
  lanes: readonly LaneSnapshot[],
): "idle" | "waiting" | "aborting" | "unfinished" {
  const operations = lanes.flatMap(({ operation }) => operation ?? []);
  if (operations.length === 0) return "idle";
  if (approvalsOf(lanes).length > 0) return "waiting";
  return operations.every(({ status }) => status === "aborting") ? "aborting" : "unfinished";
}
