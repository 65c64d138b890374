import type { JsonObject, JsonValue } from "./json.ts";

/** A block of text. */
export interface TextContent {
  readonly type: "text";
  readonly text: string;
  readonly textSignature?: string;
}

/** An image, as base64. */
export interface ImageContent {
  readonly type: "image";
  readonly data: string;
  readonly mimeType: string;
}

/** A document or other file, as base64. Only a model with `takesFiles` is sent one. */
export interface FileContent {
  readonly type: "file";
  readonly data: string;
  readonly mimeType: string;
  /** What the sender called it. It is text to show, and never a path to open. */
  readonly filename?: string;
}

/** A block of a user message or a tool result. */
export type InputContent = TextContent | ImageContent | FileContent;

/** A model's reasoning. Its signature is valid only for the model that made it. */
export interface ThinkingContent {
  readonly type: "thinking";
  readonly thinking: string;
  readonly thinkingSignature?: string;
  readonly redacted?: boolean;
}

/** A model's request to run a tool. */
export interface ToolCall {
  readonly type: "toolCall";
  /** The provider's id, which need not be unique. */
  readonly id: string;
  readonly name: string;
  readonly arguments: JsonObject;
  /** The raw argument text, present while it is not a whole JSON object. Such a call never runs. */
  readonly partialArguments?: string;
  readonly thoughtSignature?: string;
  /** The provider's group for the tool, where later requests must repeat it. */
  readonly namespace?: string;
}

/** Tokens used, and their cost in US dollars. */
export interface Usage {
  readonly input: number;
  readonly output: number;
  readonly cacheRead: number;
  readonly cacheWrite: number;
  readonly totalTokens: number;
  readonly cost: Readonly<Record<"input" | "output" | "cacheRead" | "cacheWrite" | "total", number>>;
}

/** Names a response that the provider is still working on. */
export interface DeferredHandle {
  readonly provider: string;
  readonly modelId: string;
  readonly api: string;
  readonly id: string;
  readonly pollAfterMs?: number;
}

/** Why a response ended. `pending` marks one that is still streaming, and is never stored. */
export type StopReason = "stop" | "length" | "toolUse" | "error" | "aborted" | "deferred" | "pending";

/** What a person or an application says to the model. */
export interface UserMessage {
  readonly role: "user";
  readonly content: string | readonly InputContent[];
  readonly timestamp: number;
  /** Set if it is the report of a background subagent, and so not a person's words. Only the runtime sets it. */
  readonly subagent?: { readonly name: string; readonly lane: string };
}

/** A model's response. */
export interface AssistantMessage {
  readonly role: "assistant";
  readonly content: readonly (TextContent | ThinkingContent | ToolCall)[];
  readonly api: string;
  readonly provider: string;
  readonly model: string;
  readonly responseId?: string;
  /** The effort that the provider was asked for, where later requests must repeat it. */
  readonly providerThinkingLevel?: string;
  readonly usage: Usage;
  readonly stopReason: StopReason;
  readonly errorMessage?: string;
  /** Present when `stopReason` is `deferred`. */
  readonly deferred?: DeferredHandle;
  readonly timestamp: number;
}

/** Stands in for large data that memory does not hold. `session.getEntry(entryId)` has it. */
export interface LeftOut {
  readonly entryId: string;
  /** About its size as JSON. */
  readonly bytes: number;
}

/** The answer to one tool call. The model sees `content`; `details` is for the application. */
export interface ToolResultMessage {
  readonly role: "toolResult";
  readonly toolCallId: string;
  readonly toolName: string;
  readonly content: readonly InputContent[];
  readonly details?: JsonValue;
  /** In place of large `details`, in snapshots, events, requests and a compaction's retained tail. */
  readonly leftOut?: LeftOut;
  /** The call's arguments with its approver's changes. A model is shown these in place of those that it wrote. */
  readonly editedArgs?: JsonObject;
  readonly isError: boolean;
  readonly timestamp: number;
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
