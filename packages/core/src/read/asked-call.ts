import type { Context, Entry, MessageBody, SessionReader, ToolCall } from "@keelson/session";
import { readOperations } from "../restore.ts";
import { effectiveArguments } from "../state/tool-batch.ts";
import type { PendingApproval } from "../state/wait.ts";

/** A tool call that asked for approval or for its result, as the store has it. */
export interface AskedCall extends Pick<PendingApproval, "invocationId" | "toolName" | "args"> {
  /** Who the run that made it acts for. */
  readonly actor?: string;
  /** It has asked for its result. An external call that is still to be approved has not. */
  readonly external?: true;
  /** It has, and the person who is chatting may give that. */
  readonly client?: true;
}

/**
 * The call that asked for something under an id, on any lane. One that has been answered is found too, so that an
 * answer which is repeated is judged as it was the first time.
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
    const { actor } = operation.meta;
    if (call?.status === "awaiting_approval" || (call?.status === "effect_pending" && call.approval)) {
      return { invocationId, toolName: call.toolName, args: effectiveArguments(call), actor };
    }
    if (call?.status === "awaiting_result") {
      return {
        invocationId,
        toolName: call.toolName,
        args: effectiveArguments(call),
        actor,
        ...externalMarks(call),
      };
    }
    if (call?.status === "outcome_ready" && hasAsked(call.result)) {
      const made = callsOf(await session.getEntry(responseId, context))[position];
      return made && answeredCall(invocationId, made, call.result);
    }
  }
  return readPlacedCall(session, invocationId, context);
}

/** A result has its call's id, and the results follow their response in the order of its calls. */
async function readPlacedCall(session: SessionReader, invocationId: string, context: Context) {
  const result = await session.getEntry(invocationId, context);
  if (result?.type !== "message" || !hasAsked(result)) return undefined;
  let position = -1;
  let entry: Entry | undefined = result;
  while (entry?.parentId && callsOf(entry).length === 0) {
    if (entry.type === "message") position++;
    entry = await session.getEntry(entry.parentId, context);
  }
  const call = callsOf(entry)[position];
  return call && answeredCall(invocationId, call, result);
}

function hasAsked({ approval, external }: MessageBody): boolean {
  return approval !== undefined || external !== undefined;
}

function answeredCall(
  invocationId: string,
  made: ToolCall,
  { args, external, actor }: MessageBody,
): AskedCall {
  const call = { invocationId, toolName: made.name, args: args ?? made.arguments, actor };
  return external ? { ...call, ...externalMarks(external) } : call;
}

function externalMarks({ client }: Pick<AskedCall, "client">): Pick<AskedCall, "external" | "client"> {
  return client ? { external: true, client } : { external: true };
}

function callsOf(entry: Entry | undefined): ToolCall[] {
  if (entry?.type !== "message" || entry.message.role !== "assistant") return [];
  return entry.message.content.filter((block) => block.type === "toolCall");
}
