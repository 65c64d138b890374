import { checkOptions } from "./check-options.ts";
import { InvalidInput } from "./errors.ts";
import { frozen, spellOutJson, toJson } from "./json.ts";
import type { AssistantMessage, InputContent, Message, UserMessage } from "./messages.ts";
import { completeUsage } from "./usage.ts";

/** A message, or a user's text. A user message may leave out its timestamp. */
export type MessageInput = string | Message | Omit<UserMessage, "timestamp">;

type Fields = Readonly<Record<string, "string" | "boolean" | "object">>;

// Every response passes through here, so these tables stand in for a general validator, which cost a tenth of a turn.
const BLOCKS: Readonly<Record<string, Fields>> = {
  text: { text: "string" },
  image: { data: "string", mimeType: "string" },
  file: { data: "string", mimeType: "string" },
  thinking: { thinking: "string" },
  toolCall: { id: "string", name: "string", arguments: "object" },
};
const ROLES: Readonly<
  Record<Message["role"], { readonly fields: Fields; readonly blocks: readonly string[] }>
> = {
  user: { fields: {}, blocks: ["text", "image", "file"] },
  assistant: {
    fields: { api: "string", provider: "string", model: "string" },
    blocks: ["text", "thinking", "toolCall"],
  },
  toolResult: {
    fields: { toolCallId: "string", toolName: "string", isError: "boolean" },
    blocks: ["text", "image", "file"],
  },
};
const SETTLED = ["stop", "length", "toolUse", "error", "aborted", "deferred"];

function fieldProblem(data: object, fields: Fields): string | undefined {
  for (const name in fields) {
    const value = (data as Record<string, unknown>)[name];
    if (typeof value !== fields[name] || value === null || Array.isArray(value))
      return `${name} must be of type ${fields[name]}`;
  }
  return undefined;
}

function contentProblem(content: unknown, types: readonly string[]): string | undefined {
  if (!Array.isArray(content)) return "content must be an array of blocks";
  for (const [index, block] of content.entries()) {
    const fields = types.includes(block?.type) && BLOCKS[block.type];
    const problem = fields ? fieldProblem(block, fields) : `type must be one of ${types.join(", ")}`;
    if (problem) return `content[${index}].${problem}`;
    if (block.type === "file" && block.filename !== undefined && typeof block.filename !== "string")
      return `content[${index}].filename must be of type string`;
  }
  return undefined;
}

/** The first thing that keeps JSON data from being a settled message. It starts with the path of the field at fault. */
export function messageProblem(data: unknown): string | undefined {
  const message = data as Message;
  if (!Object.hasOwn(ROLES, message?.role)) return "role must be user, assistant or toolResult";
  if (message.role === "user" && typeof message.content === "string") return undefined;
  if (message.role === "assistant" && !SETTLED.includes(message.stopReason))
    return `stopReason must be one of ${SETTLED.join(", ")}`;
  const { fields, blocks } = ROLES[message.role];
  return fieldProblem(message, fields) ?? contentProblem(message.content, blocks);
}

/** Whether JSON data is a list of text, image and file blocks. */
export function isContent(data: unknown): data is InputContent[] {
  return contentProblem(data, ROLES.toolResult.blocks) === undefined;
}

/**
 * Where a message enters: returns a frozen copy that is safe to store and to project.
 * @throws InvalidInput if it is malformed, or is a response that is still pending.
 */
export function toMessage(input: MessageInput, now: number): Message {
  const whole =
    typeof input === "string" ? { role: "user", content: [{ type: "text", text: input }] } : input;
  const message = checkMessage(toJson(whole, "The message"));
  const timestamp = typeof message.timestamp === "number" ? message.timestamp : now;
  if (message.role !== "assistant") return frozen({ ...message, timestamp });
  return frozen({ ...message, usage: completeUsage(message.usage), timestamp });
}

/** As `toMessage`, for a caller's own. Options or images among a user message's fields would have no effect. */
export function toOwnMessage(input: MessageInput, now: number): Message {
  const message = toMessage(input, now);
  // Nor may a caller mark one as a subagent's.
  if (message.role === "user")
    checkOptions(message as Omit<UserMessage, "subagent">, "a user message", [
      "role",
      "content",
      "timestamp",
    ]);
  return refuseIfCut(message);
}

/** @throws InvalidInput for a copy from memory that lacks its large data, which would be stored without it. */
export function refuseIfCut<T extends object>(data: T): T {
  if (!("leftOut" in data)) return data;
  throw new InvalidInput(
    "This is a copy whose large data was left out. Read the whole entry with getEntry(leftOut.entryId), and pass that.",
  );
}

function checkMessage(json: unknown): Message {
  const message = json as Message;
  const problem = messageProblem(message);
  if (problem)
    throw new InvalidInput(
      `The message is not valid: its ${problem}. Pass text, or a whole, settled message.`,
    );
  return message;
}

/** As `toMessage`, for a list. */
export function toMessages(inputs: readonly MessageInput[], now: number): Message[] {
  if (!Array.isArray(inputs)) throw new InvalidInput("Messages must come as an array.");
  return inputs.map((input) => refuseIfCut(toMessage(input, now)));
}

/** As `toMessage`, for a response from a port or a hook. It takes its identity and time from its request. */
export function toResponse(
  input: AssistantMessage,
  { provider, model, api, timestamp }: AssistantMessage,
): AssistantMessage {
  const stopReason = input.stopReason === "pending" ? "aborted" : input.stopReason;
  const usage = completeUsage(input.usage);
  const whole = { ...input, role: "assistant", provider, model, api, usage, stopReason, timestamp };
  // A model can write 1e999, which parses to a number that JSON cannot hold.
  return checkMessage(spellOutJson(whole, "The response")) as AssistantMessage;
}

/** As `toOwnMessage`, for what is queued for the model: it must say something. */
export function toPromptMessage(input: MessageInput, now: number): Message {
  const message = toOwnMessage(input, now);
  if (isBlank(message)) throw new InvalidInput("The message is empty. Give it some text or an image.");
  return message;
}

/** Whether a user message holds nothing but white space. Providers refuse those. */
export function isBlank({ role, content }: Message): boolean {
  if (role !== "user") return false;
  if (typeof content === "string") return content.trim() === "";
  return content.every((block) => block.type === "text" && block.text.trim() === "");
}
