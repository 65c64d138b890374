import type { Context, Entry, SessionReader, ToolCall } from "@keelson/session";
import { readOperations } from "../restore.ts";
import { effectiveArguments } from "../state/tool-batch.ts";
import type { PendingApproval } from "../state/wait.ts";

/** A tool call that asked for approval, as the store has it. */
export type AskedCall = Pick<PendingApproval, "invocationId" | "toolName" | "args">;

/**
 * The call that asked for approval under an id, on any lane. One that has been decided is found too, so that a
 * decision which is repeated is judged as it was the first time.
 */
export async function readAskedCall(
  session: SessionReader,
  invocationId: string,
  context: Context,
): Promise<AskedCall | undefined> {
  for (const operation of (await readOperations(session, context)).values()) {
    if (operation.state.at !== "tools") continue;
    const { calls, responseId } = operation.state.batch;
    const position = calls.findIndex((call) => call.invocationId === invocationId);
    const call = calls[position];
    if (call?.status === "awaiting_approval" || (call?.status === "effect_pending" && call.approval)) {
      return { invocationId, toolName: call.toolName, args: effectiveArguments(call) };
    }
    if (call?.status === "outcome_ready" && call.result.approval) {
      const args =
        call.result.args ?? callsOf(await session.getEntry(responseId, context))[position]?.arguments;
      return args && { invocationId, toolName: call.toolName, args };
    }
  }
  return readPlacedCall(session, invocationId, context);
}

/** A result has its call's id, and the results follow their response in the order of its calls. */
async function readPlacedCall(session: SessionReader, invocationId: string, context: Context) {
  const result = await session.getEntry(invocationId, context);
  if (result?.type !== "message" || !result.approval) return undefined;
  let position = -1;
  let entry: Entry | undefined = result;
  while (entry?.parentId && callsOf(entry).length === 0) {
    if (entry.type === "message") position++;
    entry = await session.getEntry(entry.parentId, context);
  }
  const call = callsOf(entry)[position];
  return call && { invocationId, toolName: call.name, args: result.args ?? call.arguments };
}

function callsOf(entry: Entry | undefined): ToolCall[] {
  if (entry?.type !== "message" || entry.message.role !== "assistant") return [];
  return entry.message.content.filter((block) => block.type === "toolCall");
}
