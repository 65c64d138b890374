import {
  type AssistantMessage,
  completeUsage,
  frozen,
  type ImageContent,
  InvalidInput,
  type Message,
  type TextContent,
  toJson,
  type UserMessage,
} from "@keelson/session";
import { jsonSchemaCheck } from "./schema.ts";

/** A message, or a user's text. A user message may leave out its timestamp. */
export type MessageInput = string | Message | Omit<UserMessage, "timestamp">;

const STRING = { type: "string" };
const record = (properties: Record<string, object>) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
});
const BLOCKS = {
  text: { text: STRING },
  image: { data: STRING, mimeType: STRING },
  thinking: { thinking: STRING },
  toolCall: { id: STRING, name: STRING, arguments: { type: "object" } },
};
const blocks = (...types: (keyof typeof BLOCKS)[]) => ({
  type: "array",
  items: { anyOf: types.map((type) => record({ type: { const: type }, ...BLOCKS[type] })) },
});

const CHECKS = {
  user: jsonSchemaCheck(record({ content: { ...blocks("text", "image"), type: ["string", "array"] } })),
  assistant: jsonSchemaCheck(
    record({
      content: blocks("text", "toolCall", "thinking"),
      api: STRING,
      provider: STRING,
      model: STRING,
      stopReason: { enum: ["stop", "length", "toolUse", "error", "aborted", "deferred"] },
    }),
  ),
  toolResult: jsonSchemaCheck(
    record({
      toolCallId: STRING,
      toolName: STRING,
      content: blocks("text", "image"),
      isError: { type: "boolean" },
    }),
  ),
};
const checkContent = jsonSchemaCheck(blocks("text", "image"));

/** Whether JSON data is a list of text and image blocks. */
export function isContent(data: unknown): data is (TextContent | ImageContent)[] {
  return Array.isArray(data) && checkContent(data) === undefined;
}

/**
 * Where a message enters: returns a frozen copy that is safe to store and to project.
 * @throws InvalidInput if it is malformed, or is a response that is still pending.
 */
export function toMessage(input: MessageInput, now: number): Message {
  const whole =
    typeof input === "string" ? { role: "user", content: [{ type: "text", text: input }] } : input;
  const message = toJson(whole, "The message") as Message;
  const problems = Object.hasOwn(CHECKS, message?.role)
    ? CHECKS[message.role](message)
    : "/role: It must be user, assistant or toolResult.";
  if (problems)
    throw new InvalidInput(`The message is not valid. ${problems} Pass text, or a whole, settled message.`);
  const timestamp = typeof message.timestamp === "number" ? message.timestamp : now;
  if (message.role !== "assistant") return frozen({ ...message, timestamp });
  return frozen({ ...message, usage: completeUsage(message.usage), timestamp });
}

/** As `toMessage`, for a list. */
export function toMessages(inputs: readonly MessageInput[], now: number): Message[] {
  if (!Array.isArray(inputs)) throw new InvalidInput("Messages must come as an array.");
  return inputs.map((input) => toMessage(input, now));
}

/** As `toMessage`, for a response from a port or a hook. It takes its identity and time from its request. */
export function toResponse(
  input: AssistantMessage,
  { provider, model, api, timestamp }: AssistantMessage,
): AssistantMessage {
  const stopReason = input.stopReason === "pending" ? "aborted" : input.stopReason;
  return toMessage(
    { ...input, role: "assistant", provider, model, api, stopReason, timestamp },
    timestamp,
  ) as AssistantMessage;
}

/** As `toMessage`, for what is queued for the model: it must say something. */
export function toPromptMessage(input: MessageInput, now: number): Message {
  const message = toMessage(input, now);
  if (isBlank(message)) throw new InvalidInput("The message is empty. Give it some text or an image.");
  return message;
}

/** Whether a user message holds nothing but white space. Providers refuse those. */
export function isBlank({ role, content }: Message): boolean {
  if (role !== "user") return false;
  if (typeof content === "string") return content.trim() === "";
  return content.every((block) => block.type === "text" && block.text.trim() === "");
}
