import type { JsonObject, JsonValue } from "./json.ts";

/** A block of text. */
export interface TextContent {
  type: "text";
  text: string;
  textSignature?: string;
}

/** An image, as base64. */
export interface ImageContent {
  type: "image";
  data: string;
  mimeType: string;
}

/** A model's reasoning. Its signature is valid only for the model that made it. */
export interface ThinkingContent {
  type: "thinking";
  thinking: string;
  thinkingSignature?: string;
  redacted?: boolean;
}

/** A model's request to run a tool. */
export interface ToolCall {
  type: "toolCall";
  /** The provider's id, which need not be unique. */
  id: string;
  name: string;
  arguments: JsonObject;
  /** The raw argument text, present while it is not a whole JSON object. Such a call never runs. */
  partialArguments?: string;
  thoughtSignature?: string;
}

/** Tokens used, and their cost in US dollars. */
export interface Usage {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
  totalTokens: number;
  cost: { input: number; output: number; cacheRead: number; cacheWrite: number; total: number };
}

/** Names a response that the provider is still working on. */
export interface DeferredHandle {
  provider: string;
  modelId: string;
  api: string;
  id: string;
  pollAfterMs?: number;
}

/** Why a response ended. `pending` marks one that is still streaming, and is never stored. */
export type StopReason = "stop" | "length" | "toolUse" | "error" | "aborted" | "deferred" | "pending";

/** What a person or an application says to the model. */
export interface UserMessage {
  role: "user";
  content: string | (TextContent | ImageContent)[];
  timestamp: number;
}

/** A model's response. */
export interface AssistantMessage {
  role: "assistant";
  content: (TextContent | ThinkingContent | ToolCall)[];
  api: string;
  provider: string;
  model: string;
  responseId?: string;
  usage: Usage;
  stopReason: StopReason;
  errorMessage?: string;
  /** Present when `stopReason` is `deferred`. */
  deferred?: DeferredHandle;
  timestamp: number;
}

/** The answer to one tool call. The model sees `content`; `details` is for the application. */
export interface ToolResultMessage {
  role: "toolResult";
  toolCallId: string;
  toolName: string;
  content: (TextContent | ImageContent)[];
  details?: JsonValue;
  isError: boolean;
  timestamp: number;
}

/** Any message of a conversation. */
export type Message = UserMessage | AssistantMessage | ToolResultMessage;

/** The text blocks of a message or a tool result, joined. */
export function messageText(message: Pick<Message, "content">): string {
  if (typeof message.content === "string") return message.content;
  let text = "";
  for (const block of message.content) if (block.type === "text") text += block.text;
  return text;
}
