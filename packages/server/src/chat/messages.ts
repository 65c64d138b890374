import type { Entry, JsonObject, ToolCall, UserMessage } from "keelson";
import { answerId, callId, infoOf, TRUNCATED, toolEnding } from "./chunks.ts";
import { pageDataOf } from "./page-data.ts";

/** A message as the AI SDK has it. */
export interface UiMessage {
  readonly id: string;
  readonly role: "user" | "assistant";
  readonly parts: JsonObject[];
  readonly metadata?: unknown;
}

/** A branch as the AI SDK's messages, without failed attempts or calls that have no result yet. */
export function toUiMessages(entries: readonly Entry<"message">[]): UiMessage[] {
  const messages: UiMessage[] = [];
  let calls: { readonly id: string; readonly block: ToolCall }[] = [];
  let unansweredId: string | undefined;
  const answer = (entryId: string) => {
    if (unansweredId !== undefined || messages.length === 0)
      messages.push({ id: answerId(unansweredId ?? entryId), role: "assistant", parts: [] });
    unansweredId = undefined;
    return (messages.at(-1) as UiMessage).parts;
  };

  for (const entry of entries) {
    const { message, approval } = entry;
    if (message.role === "user") {
      unansweredId = entry.id;
      // A background subagent's report is for the agent, and would pass for the user's words.
      if (message.subagent) continue;
      const { ids, metadata, imageNames } = pageDataOf(entry);
      messages.push({
        id: ids.at(-1) ?? entry.id,
        role: "user",
        parts: userParts(message, imageNames),
        metadata,
      });
    } else if (message.role === "toolResult") {
      const call = calls.shift();
      if (!call) continue;
      const keelson = infoOf(entry.id, entry);
      answer(entry.id).push({
        type: `tool-${call.block.name}`,
        toolCallId: call.id,
        input: entry.args ?? call.block.arguments,
        providerExecuted: true,
        ...toolEnding({ ...entry, message }),
        ...(keelson && { callProviderMetadata: { keelson } }),
        ...(approval && { approval: { id: entry.id, approved: approval.decision === "approved" } }),
      });
    } else if (message.stopReason !== "error" && message.content.length > 0) {
      const parts = answer(entry.id);
      parts.push({ type: "step-start" });
      calls = [];
      const ending = {
        state: "done",
        ...(message.stopReason === "length" && { providerMetadata: TRUNCATED }),
      };
      for (const [index, block] of message.content.entries()) {
        if (block.type === "toolCall") calls.push({ id: callId(entry.id, index), block });
        else if (block.type === "thinking")
          parts.push({ type: "reasoning", text: block.thinking, ...ending });
        else if (block.text) parts.push({ type: "text", text: block.text, ...ending });
      }
    }
  }
  return messages;
}

/** A user's message as parts. */
export function userParts({ content }: UserMessage, imageNames: Record<string, string> = {}): JsonObject[] {
  if (typeof content === "string") return [{ type: "text", text: content }];
  return content.map((block, index): JsonObject => {
    if (block.type === "text") return { type: "text", text: block.text };
    const filename = block.type === "file" ? block.filename : imageNames[index];
    const url = `data:${block.mimeType};base64,${block.data}`;
    return { type: "file", mediaType: block.mimeType, ...(filename !== undefined && { filename }), url };
  });
}
