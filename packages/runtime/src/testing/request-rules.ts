import type { ModelRequest } from "@keelson/core";
import type { Message } from "@keelson/session";

/** The rule that a request breaks, if a strict provider would refuse it. It shares no code with the projection. */
export function brokenRule({ messages, systemPrompt, model }: ModelRequest): string | undefined {
  if (messages.length === 0) return "it has no messages";
  if (!isWellFormed([systemPrompt, messages])) return "it holds a lone surrogate";
  const ids = new Set<string>();
  const unanswered = new Set<string>();
  let batchChars = 0;
  for (const message of messages) {
    if (message.role === "toolResult") {
      if (!unanswered.delete(message.toolCallId))
        return `the result for ${message.toolCallId} has no call, or is its second`;
      batchChars += textChars(message);
      if (batchChars > model.contextWindow)
        return "the results of one batch take over a quarter of the window";
      continue;
    }
    if (unanswered.size > 0) break;
    batchChars = 0;
    if (message.content.length === 0) return `it holds an empty ${message.role} message`;
    if (message.role === "user") continue;
    if (!["stop", "length", "toolUse"].includes(message.stopReason))
      return `it holds a response that is ${message.stopReason}`;
    for (const block of message.content) {
      const signed = Object.entries(block).some(([field, value]) => field.endsWith("Signature") && value);
      if (signed && (message.provider !== model.provider || message.model !== model.id))
        return "it holds another model's signature";
      if (block.type !== "toolCall") continue;
      if (block.id === "" || ids.has(block.id)) return `the call id "${block.id}" is not unique`;
      ids.add(block.id);
      unanswered.add(block.id);
    }
  }
  return unanswered.size > 0 ? `the call ${[...unanswered][0]} has no result` : undefined;
}

/** The size of a request, at four characters a token. */
export function requestTokens({ messages, systemPrompt }: ModelRequest): number {
  return Math.ceil(messages.reduce((chars, message) => chars + textChars(message), systemPrompt.length) / 4);
}

function textChars({ content }: Message): number {
  if (typeof content === "string") return content.length;
  let chars = 0;
  for (const block of content) {
    if (block.type === "text") chars += block.text.length;
    if (block.type === "toolCall") chars += JSON.stringify(block.arguments).length;
  }
  return chars;
}

function isWellFormed(data: unknown): boolean {
  if (typeof data === "string") return data.isWellFormed();
  if (typeof data !== "object" || data === null) return true;
  return Object.keys(data).every(isWellFormed) && Object.values(data).every(isWellFormed);
}
