import { type Context, type Entry, MAIN_LANE, type PendingApproval, type Session, type Wait } from "keelson";
import type { ToolBatch, ToolCallState } from "keelson/core";
import { approvalsOf, readAskedCall, readLanes } from "keelson/read";
import { withholdFromWaits } from "../withhold.ts";
import type { AnswerWriter } from "./answer-writer.ts";
import { callId } from "./chunks.ts";

/** A run that is waiting: for a person, a signal, a result, a time or a quota. */
export interface Pause {
  readonly tipId: string | null;
  /** Undefined if the run's own request waits for a quota. */
  readonly batch: ToolBatch | undefined;
  readonly response: Entry | undefined;
  /** Its subagents' are among them. */
  readonly waits: readonly Wait[];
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
  const batch = state.at === "tools" ? state.batch : undefined;
  const response = batch && (await session.getEntry(batch.responseId, context));
  const waits = main.waits.filter(({ kind }) => kind !== "child");
  return { tipId: main.tipId, batch, response, waits, approvals: approvalsOf([main]) };
}

/** Whether a pause may well be over by a time, with nothing done by the person in the chat. */
export function mayEndBy({ waits }: Pause, time: number): boolean {
  if (waits.some((wait) => wait.kind === "approval" || (wait.kind === "external" && wait.client)))
    return false;
  return waits.some((wait) => (wait.kind !== "sleep" && wait.kind !== "quota") || wait.until <= time);
}

/** Shows a paused batch: its calls that have begun or finished, then what it asks for or else what it waits for. */
export function showPause(writer: AnswerWriter, { batch, response, waits, approvals }: Pause): void {
  if (!batch) {
    writer.step();
    showWaits(writer, waits);
    return;
  }
  const ask = (toolCallId: string, { toolName, args, invocationId }: PendingApproval) =>
    writer.ask(toolCallId, toolName, args, invocationId);
  const questions = new Map(approvals.map((approval) => [approval.invocationId, approval]));
  const idOf = ({ contentIndex }: ToolCallState) => callId(batch.responseId, contentIndex);
  // The client sends its decisions once every call of the last step is settled. A call that goes on waiting is not, so
  // the questions then get a step of their own.
  const needsStep = batch.calls.some(hasBegun);
  for (const call of batch.calls) {
    const approval = questions.get(call.invocationId);
    if (approval && !needsStep) ask(idOf(call), approval);
    if (hasBegun(call)) writer.call(idOf(call), call.toolName, call.args);
    if (call.status !== "outcome_ready") continue;
    const block = response?.type === "message" ? response.message.content[call.contentIndex] : undefined;
    if (typeof block === "object" && block.type === "toolCall") writer.ended(idOf(call), block, call.result);
  }
  if (!needsStep) return;
  // With no question the step is needed too, or a client that has just decided would send that again, for ever.
  writer.step();
  // A subagent's call has no place in this batch, so it goes by its invocation id.
  const ownIds = new Map(batch.calls.map((call) => [call.invocationId, idOf(call)]));
  for (const approval of approvals) ask(ownIds.get(approval.invocationId) ?? approval.invocationId, approval);
  if (approvals.length === 0) showWaits(writer, waits);
}

function showWaits(writer: AnswerWriter, waits: readonly Wait[]): void {
  writer.write({ type: "data-waiting", data: { waits: withholdFromWaits(waits) } });
}

function hasBegun(call: ToolCallState) {
  return call.status === "effect_pending" || call.status === "awaiting_result";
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
