// How a call follows a subagent's run to its end, whether it started that run or waits for one in the background.
import {
  closingResultCount,
  hasEnded,
  type OperationResult,
  type Outcome,
  reportOf,
} from "@keelson/core/internal";
import { type Context, type Entry, type Session, unwrap } from "@keelson/session";
import { waitForChild } from "../../drive/tools/invocation.ts";
import type { ToolInvocation, ToolResult } from "../../tool.ts";
import type { AgentLane } from "../lane.ts";

/** The lane of the run that a call of the subagent `name` starts. */
export function childLaneName(name: string, { invocationId }: ToolInvocation): string {
  return `${name}/${invocationId}`;
}

/** The result of a run that has stopped with `stopped`. If the run has to wait, the call waits with it. */
export async function followChild(
  lane: AgentLane,
  stopped: Outcome<unknown>,
  context: Context,
): Promise<OperationResult<unknown>> {
  let outcome = stopped;
  while (outcome.kind === "action_required") outcome = unwrap(await lane.executeAction(context));
  return hasEnded(outcome) ? outcome : waitForChild();
}

/** A subagent's result as a tool's. */
export async function readReport(
  session: Session,
  result: OperationResult<unknown>,
  context: Context,
): Promise<ToolResult> {
  const entries: Entry[] = [];
  const limit = result.report ? 0 : closingResultCount(result);
  const newest =
    limit > 0 ? session.walkBranch({ from: result.tipId as string, type: "message", limit }, context) : [];
  for await (const entry of newest) {
    // Details could be large.
    if (entry.type === "message" && entry.message.role === "toolResult")
      entries.push({ ...entry, message: { ...entry.message, details: undefined } });
  }
  return { ...reportOf(result, entries.reverse()), details: { lane: result.lane } };
}
