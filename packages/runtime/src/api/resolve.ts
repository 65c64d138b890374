import type { Context } from "@keelson/session";
import type { LiveLane } from "../commit/live-lane.ts";
import type { DecisionOptions } from "./approvals.ts";

export function resolve(
  _lane: LiveLane,
  _invocationId: string,
  _result: unknown,
  _options: Pick<DecisionOptions, "by">,
  _context: Context,
): Promise<{ readonly duplicate: boolean }> {
  throw new Error("not built");
}
