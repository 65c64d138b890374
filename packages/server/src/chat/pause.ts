import {
  type ClassifiedOperation,
  type Context,
  MAIN_LANE,
  operationStatus,
  readOperation,
  type Session,
} from "keelson";
import { laneHead, type ToolBatch, type ToolCallState } from "keelson/core";
import { readAskedCall } from "keelson/read";
import type { AnswerWriter } from "./answer-writer.ts";
import { callId } from "./chunks.ts";

type Undecided = ToolCallState<"awaiting_approval">;

/** A run that only a decision can move. */
export interface Pause {
  readonly tipId: string | null;
  readonly batch: ToolBatch;
  readonly response: Awaited<ReturnType<Session["getEntry"]>>;
  /** The undecided calls of its subagents. */
  readonly delegated: readonly Undecided[];
}

/** The main lane's pause, if this run is at one. */
export async function readPause(
  session: Session,
  runId: string,
  context: Context,
): Promise<Pause | undefined> {
  const main = await readOperation(session, MAIN_LANE, {}, context);
  if (main?.meta.id !== runId || main.state.at !== "tools") return undefined;
  const { batch } = main.state;
  const heads = await session.scanValues(laneHead(""), context);

  /** The undecided calls that hold an operation up, or undefined if it can move without them. */
  const holdUps = async (operation: ClassifiedOperation | undefined): Promise<Undecided[] | undefined> => {
    if (operation?.state.at !== "tools") return undefined;
    const { calls } = operation.state.batch;
    const started = calls.filter(({ status }) => status === "effect_pending");
    const found = calls.filter(isUndecided);
    if (started.length === 0)
      return operationStatus(operation, { hasModel: () => true, hasTool: () => true }, Date.now()).status ===
        "waiting"
        ? found
        : undefined;
    if (calls.some((call) => call.status === "awaiting_approval" && call.approval)) return undefined;
    for (const { invocationId } of started) {
      // A subagent's run has its call's id.
      const child = heads.find(({ value }) => value.operationId === invocationId);
      const below = child && (await holdUps(await readOperation(session, child.key, {}, context)));
      if (!below) return undefined;
      found.push(...below);
    }
    return found;
  };

  const undecided = await holdUps(main);
  if (!undecided?.length) return undefined;
  return {
    tipId: heads.find(({ key }) => key === MAIN_LANE)?.value.tipId ?? null,
    batch,
    response: await session.getEntry(batch.responseId, context),
    delegated: undecided.filter((call) => !batch.calls.includes(call)),
  };
}

function isUndecided(call: ToolCallState): call is Undecided {
  return call.status === "awaiting_approval" && !call.approval;
}

/** Shows a paused batch: what has finished behind the calls that wait, and a request for each of those. */
export function askForApprovals(writer: AnswerWriter, { batch, response, delegated }: Pause): void {
  const ask = (toolCallId: string, { toolName, args, parsed = args, invocationId }: Undecided) =>
    writer.ask(toolCallId, toolName, parsed, invocationId);
  for (const call of batch.calls) {
    const id = callId(batch.responseId, call.contentIndex);
    if (isUndecided(call)) ask(id, call);
    if (call.status === "effect_pending") writer.call(id, call.toolName, call.args);
    if (call.status !== "outcome_ready") continue;
    const block = response?.type === "message" ? response.message.content[call.contentIndex] : undefined;
    const asked = typeof block === "object" && block.type === "toolCall" ? block.arguments : {};
    writer.call(id, call.toolName, call.result.args ?? asked);
    writer.outcome(id, call.result);
  }
  // The client sends its decisions once every call of the last step is settled, which a subagent's call is not.
  if (delegated.length > 0) writer.step();
  for (const call of delegated) ask(call.invocationId, call);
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
