import { type Entry, InvalidInput, type JsonObject, type ToolCall, type UserMessage } from "keelson";
import { z } from "zod";
import { IMAGE } from "../request.ts";
import { answerId, callId, toolEnding } from "./chunks.ts";

const PART = z.object({
  type: z.string(),
  text: z.string().optional(),
  url: z.string().optional(),
  toolCallId: z.string().optional(),
  state: z.string().optional(),
  approval: z
    .object({ id: z.string(), approved: z.boolean().optional(), reason: z.string().optional() })
    .optional(),
});
const MESSAGE = z.object({ id: z.string(), role: z.string(), parts: z.array(PART) });

/** What the AI SDK's default transport posts. */
export const CHAT_REQUEST = z.object({
  id: z.string(),
  messages: z.array(MESSAGE).min(1),
  trigger: z.enum(["submit-message", "regenerate-message"]).default("submit-message"),
  messageId: z.string().optional(),
});

/** A message as a client posts it. */
export type PostedMessage = z.output<typeof MESSAGE>;

/** A user's message, from its parts. A file is never fetched: only an image that comes inline is taken. */
export function toUserMessage({ parts }: PostedMessage): Omit<UserMessage, "timestamp"> {
  const content: Exclude<UserMessage["content"], string> = [];
  for (const { type, text, url } of parts) {
    if (type === "text" && text) content.push({ type, text });
    if (type !== "file") continue;
    const [prefix = "", mimeType] = /^data:([^;,]+);base64,/.exec(url ?? "") ?? [];
    const image = IMAGE.safeParse({ type: "image", mimeType, data: url?.slice(prefix.length) });
    if (!image.success) {
      throw new InvalidInput(
        "The chat route takes only images as files: PNG, JPEG, GIF or WebP, as base64 data URLs. Convert it, or send text.",
      );
    }
    content.push(image.data);
  }
  return { role: "user", content };
}

interface UiMessage {
  readonly id: string;
  readonly role: "user" | "assistant";
  readonly parts: JsonObject[];
}

/** A branch as the AI SDK's messages, without failed attempts or calls that have no result yet. */
export function toUiMessages(entries: readonly Entry[]): UiMessage[] {
  const messages: UiMessage[] = [];
  let calls: { readonly id: string; readonly block: ToolCall }[] = [];
  const answer = (entryId: string) => {
    const last = messages.at(-1);
    if (last?.role !== "assistant")
      messages.push({ id: answerId(last?.id ?? entryId), role: "assistant", parts: [] });
    return (messages.at(-1) as UiMessage).parts;
  };

  for (const entry of entries) {
    if (entry.type !== "message") continue;
    const { message, approval } = entry;
    if (message.role === "user") {
      messages.push({ id: entry.id, role: "user", parts: userParts(message) });
    } else if (message.role === "toolResult") {
      const call = calls.shift();
      if (!call) continue;
      answer(entry.id).push({
        type: `tool-${call.block.name}`,
        toolCallId: call.id,
        input: entry.args ?? call.block.arguments,
        providerExecuted: true,
        ...toolEnding({ message, approval }),
        ...(approval && { approval: { id: entry.id, approved: approval.decision === "approved" } }),
      });
    } else if (message.stopReason !== "error" && message.content.length > 0) {
      const parts = answer(entry.id);
      parts.push({ type: "step-start" });
      calls = [];
      for (const [index, block] of message.content.entries()) {
        if (block.type === "toolCall") calls.push({ id: callId(entry.id, index), block });
        else if (block.type === "thinking")
          parts.push({ type: "reasoning", text: block.thinking, state: "done" });
        else if (block.text) parts.push({ type: "text", text: block.text, state: "done" });
      }
    }
  }
  return messages;
}

function userParts({ content }: UserMessage): JsonObject[] {
  if (typeof content === "string") return [{ type: "text", text: content }];
  return content.map(
    (block): JsonObject =>
      block.type === "text"
        ? { type: "text", text: block.text }
        : { type: "file", mediaType: block.mimeType, url: `data:${block.mimeType};base64,${block.data}` },
  );
}
