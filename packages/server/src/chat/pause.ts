import { type Context, type Entry, MAIN_LANE, type PendingApproval, type Session } from "keelson";
import type { ToolBatch } from "keelson/core";
import { approvalsOf, readAskedCall, readLanes } from "keelson/read";
import type { AnswerWriter } from "./answer-writer.ts";
import { callId } from "./chunks.ts";

/** A run that only a decision can move. */
export interface Pause {
  readonly tipId: string | null;
  readonly batch: ToolBatch;
  readonly response: Entry | undefined;
  /** The undecided calls, its subagents' included. */
  readonly approvals: readonly PendingApproval[];
}

/** The main lane's pause, if this run is at one. */
export async function readPause(
  session: Session,
  runId: string,
  context: Context,
): Promise<Pause | undefined> {
  const main = (await readLanes(session, Date.now(), context)).find(({ name }) => name === MAIN_LANE);
  if (main?.status !== "waiting" || main.operation?.meta.id !== runId) return undefined;
  const { state } = main.operation;
  const approvals = approvalsOf([main]);
  if (state.at !== "tools" || approvals.length === 0) return undefined;
  const response = await session.getEntry(state.batch.responseId, context);
  return { tipId: main.tipId, batch: state.batch, response, approvals };
}

/** Shows a paused batch: what has finished behind the calls that wait, and a request for each of those. */
export function askForApprovals(writer: AnswerWriter, { batch, response, approvals }: Pause): void {
  const ask = (toolCallId: string, { toolName, args, invocationId }: PendingApproval) =>
    writer.ask(toolCallId, toolName, args, invocationId);
  const unasked = new Map(approvals.map((approval) => [approval.invocationId, approval]));
  for (const call of batch.calls) {
    const id = callId(batch.responseId, call.contentIndex);
    const approval = unasked.get(call.invocationId);
    if (approval) ask(id, approval);
    unasked.delete(call.invocationId);
    if (call.status === "effect_pending") writer.call(id, call.toolName, call.args);
    if (call.status !== "outcome_ready") continue;
    const block = response?.type === "message" ? response.message.content[call.contentIndex] : undefined;
    const asked = typeof block === "object" && block.type === "toolCall" ? block.arguments : {};
    writer.call(id, call.toolName, call.result.args ?? asked);
    writer.outcome(id, call.result);
  }
  // The rest are subagents' calls. They get a step of their own, because the client sends its decisions once every
  // call of the last step is settled, which the call that runs a subagent is not.
  if (unasked.size > 0) writer.step();
  for (const [invocationId, approval] of unasked) ask(invocationId, approval);
}

/** Ends the parts of subagents' calls, whose results are on other lanes. */
export async function settleDelegated(
  writer: AnswerWriter,
  session: Session,
  invocationIds: readonly string[],
  context: Context,
): Promise<void> {
  for (const id of invocationIds) {
    const entry = await session.getEntry(id, context);
    if (entry?.type === "message" && entry.message.role === "toolResult") {
      writer.outcome(id, { ...entry, message: entry.message });
    } else if (!(await readAskedCall(session, id, context))) {
      const text = "The tool has changed since this was asked, so the decision is void.";
      writer.outcome(id, { message: { content: [{ type: "text", text }], isError: true } });
    }
  }
}
