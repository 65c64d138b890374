// Claude wants each signed thought back. pi-ai drops one that has no text, and so does its successor on Bedrock. So such
// a thought goes in with a mark for its text, and the mark comes off the payload before anyone else sees it. Only the
// model's own thoughts have a signature here, so pi-ai turns none of them into plain text.
import type { ModelRequest } from "@keelson/core";
import type { AssistantMessage, Message } from "@keelson/session";
import type { PiModel } from "./pi-types.ts";

const MARK = "\0blank\0";

interface Payload {
  messages: { content: string | SentBlock[] }[];
}

interface SentBlock {
  thinking?: string;
  reasoningContent?: { reasoningText?: { text: string } };
}

/** The request to give to either pi-ai. */
export function keepingBlankThoughts(request: ModelRequest): ModelRequest {
  const { messages, onPayload } = request;
  const { api, id, name } = request.model as PiModel;
  const wantsThem =
    api === "anthropic-messages" || (api === "bedrock-converse-stream" && /claude/i.test(id + name));
  if (!wantsThem || !messages.some(hasBlankThought)) return request;
  return {
    ...request,
    messages: messages.map((message) => (hasBlankThought(message) ? marked(message) : message)),
    async onPayload(payload) {
      for (const { content } of (payload as Payload).messages)
        if (Array.isArray(content)) content.forEach(unmark);
      return onPayload ? onPayload(payload) : payload;
    },
  };
}

function hasBlankThought(message: Message): message is AssistantMessage {
  return message.role === "assistant" && message.content.some(isBlankThought);
}

function isBlankThought(block: AssistantMessage["content"][number]): boolean {
  return (
    block.type === "thinking" &&
    !block.redacted &&
    !!block.thinkingSignature?.trim() &&
    !block.thinking.trim()
  );
}

function marked(message: AssistantMessage): AssistantMessage {
  const content = message.content.map((block) =>
    block.type === "thinking" && isBlankThought(block)
      ? { ...block, thinking: MARK + block.thinking }
      : block,
  );
  return { ...message, content };
}

function unmark(block: SentBlock): void {
  block.thinking &&= block.thinking.replace(MARK, "");
  const onBedrock = block.reasoningContent?.reasoningText;
  if (onBedrock) onBedrock.text = onBedrock.text.replace(MARK, "");
}
